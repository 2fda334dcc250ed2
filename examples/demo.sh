#!/bin/sh
# Goes from a shop's three tables to a served recommender. `make demo` runs this.
# Usage: demo.sh SHOAL FOLDER, where SHOAL is the command and FOLDER is a new one for the files.
set -eu
program=$(realpath "$1")
folder=$2
mkdir "$folder"
cd "$folder"

section() { printf '\n== %s\n' "$1"; }
shoal() {
    echo "\$ shoal $*"
    "$program" "$@"
}
tables="--join shop/users.csv:user --join shop/items.csv:item"

echo "All rows of this demo are generated. No figure below is of real clicks."

section "A shop's users, items and log, of which the last tenth is kept for testing"
shoal synth --workload shop --rows 200000 --out shop
head -n 180001 shop/log.csv >train.csv
(head -n 1 shop/log.csv && tail -n 20000 shop/log.csv) >test.csv

section "A ranker for clicks and purchases, on two workers, with no tuning"
shoal train train.csv $tables --label click,buy --split time:time --ignore time --workers 2 --out ranker
shoal evaluate ranker test.csv --importance

section "A retriever, which learns from the clicks alone"
shoal train train.csv $tables --task retrieval --user user --item item --weight click --epochs 3 --out retriever

section "Each user's top items, retrieved and then ranked"
printf 'user\nu1\nu2\n' >visitors.csv
shoal recommend retriever visitors.csv --top 3 --exclude train.csv --rank-with ranker

section "The ranker behind HTTP"
echo "\$ shoal serve ranker --port 0"
"$program" serve ranker --port 0 2>server.log &
server=$!
trap 'kill $server' EXIT
until address=$(grep -so 'http://[0-9.:]*' server.log); do
    kill -0 $server 2>/dev/null || { cat server.log >&2 && trap - EXIT && exit 1; }
    sleep 0.1
done
request='{"shared": {"user": "u1"}, "rows": [{"item": "i1"}, {"item": "i2"}]}'
echo "\$ curl $address/predict -d '$request'"
curl --silent --show-error --fail --noproxy '*' --max-time 10 "$address/predict" -d "$request"
echo

section "A page to share"
shoal report ranker test.csv --out report.html
echo "Open $folder/report.html in a browser. docs/tutorial.md explains each of these steps."

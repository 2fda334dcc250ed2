"""How fast rows are read, beside pyarrow, and what it costs to keep them on disk."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import SHOAL, WORKERS, Command, medians, one_epoch, output_of, print_table, run_parts
from workloads import WORKLOADS

LIMIT = ("--memory-limit", "512MB")
LARGE_ROWS = 16_000_000


def time_pyarrow(path: str) -> float:
    """Its threaded reader, told the types, and then each sparse column on a thread of its own."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.csv

    pa.set_cpu_count(2)
    sparse = [f"C{i}" for i in range(1, 27)]
    types = {
        **dict.fromkeys(["label", *(f"I{i}" for i in range(1, 14))], pa.float32()),
        **dict.fromkeys(sparse, pa.string()),
    }
    began_at = time.perf_counter()
    table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: table[name].dictionary_encode(), sparse))
    return time.perf_counter() - began_at


def parsing(rounds: int) -> None:
    rows = 2_000_000
    output_of((SHOAL, "synth", "--rows", rows, "--out", "rows.csv"))
    commands: dict[str, Command] = {
        "pyarrow, with `dictionary_encode`": (sys.executable, __file__, "pyarrow", "rows.csv"),
        "Shoal": (SHOAL, "ingest", "rows.csv", "--json"),
        "Shoal, from its cache": (SHOAL, "ingest", "rows.csv", "--json", "--cache", "cache"),
    }
    for command in commands.values():
        output_of(command)
    seconds = medians(commands, "read_seconds", rounds)
    theirs = next(iter(seconds.values()))
    columns = {"Million rows a second": {name: rows / 1e6 / each for name, each in seconds.items()}}
    print_table(
        "CSV to encoded rows",
        {**columns, "Over pyarrow": {name: theirs / each for name, each in seconds.items()}},
        ".2f",
    )


def measured(command: Command) -> dict[str, float]:
    result = subprocess.run(["time", "-f", "%M", *map(str, command)], capture_output=True, text=True, check=True)
    report = json.loads(result.stdout)
    return {
        "Rows a second": report["rows_per_second"],
        "Seconds in all": report["seconds"],
        "Peak memory, MB": int(result.stderr.split()[-1]) * 1.024e-3,
    }


def streaming(rounds: int) -> None:
    """The peak is that of the largest process, with the tables."""
    for name, rows in (("large.csv", LARGE_ROWS), ("tenth.csv", LARGE_ROWS // 10)):
        output_of((SHOAL, "synth", "--rows", rows, "--out", name))
    os.sync()
    large, tenth = ((*one_epoch(WORKLOADS["small"], Path(name)), *WORKERS) for name in ("large.csv", "tenth.csv"))
    commands = {
        "In memory": large,
        "Under 512 MB": (*large, *LIMIT),
        "Under 512 MB, a tenth of the rows": (*tenth, *LIMIT),
    }
    runs = [{name: measured(command) for name, command in commands.items()} for _ in range(rounds)]
    columns = {
        key: {name: sorted(run[name][key] for run in runs)[rounds // 2] for name in commands}
        for key in runs[0]["In memory"]
    }
    print_table(f"One epoch of {LARGE_ROWS:,} rows, {os.path.getsize('large.csv') / 1e9:.1f} GB", columns, ",.1f")


if __name__ == "__main__":
    if sys.argv[1:2] == ["pyarrow"]:
        print(json.dumps({"read_seconds": time_pyarrow(sys.argv[2])}))
    else:
        run_parts(__doc__, [parsing, streaming])

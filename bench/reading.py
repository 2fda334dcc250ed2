"""What it costs to keep rows on disk."""

import json
import os
import subprocess
from pathlib import Path

from harness import SHOAL, WORKERS, Command, one_epoch, output_of, print_table, run_parts
from workloads import WORKLOADS

LIMIT = ("--memory-limit", "512MB")
LARGE_ROWS = 16_000_000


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
    run_parts(__doc__, [streaming])

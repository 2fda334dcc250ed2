"""Measures each host's memory with a large sharded table, and the traffic of the busiest host as hosts are added.

The hosts are network namespaces of this machine, so it needs root, and its times say nothing of a cluster.
"""

import argparse
import contextlib
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from harness import SHOAL, output_of
from network import Network, Process, finish, rank_variables

COLUMNS, DIM = 20, 16
ROW_BYTES = 8 + 2 * 4 * (DIM + 1)
"""A row has its key, and an embedding and a linear weight with Adagrad's sums. The table's index is not counted."""
USUAL = ("--model", "deepfm", "--sparse-strategy", "sharded", "--threads", 1, "--json")


def start(network: Network, hosts: int, *flags: object, hidden: Path | None = None) -> list[Process]:
    """All ranks but the first see an empty folder in place of `hidden`."""
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    job = [SHOAL, "train", *USUAL, *flags]
    return [
        network.start(rank, [*(hiding if rank and hidden else ()), *job], rank_variables(rank, hosts))
        for rank in range(hosts)
    ]


def report_of(ranks: Sequence[Process]) -> dict[str, int]:
    results = finish(ranks, 3600)
    assert not any(each.returncode for each in results), results[0].stderr
    return dict(json.loads(results[0].stdout))


def memory_of(pid: int) -> int:
    """Returns the resident bytes of a host's one process, with all its shared memory, mapped or not."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    shared = {}
    for mapping in Path(f"/proc/{pid}/map_files").iterdir():
        if str(mapping.readlink()).startswith("/dev/zero"):
            shared[mapping.stat().st_ino] = 512 * mapping.stat().st_blocks
    return sum(shared.values()) + 1024 * sum(int(status[key].split()[0]) for key in ("RssAnon", "RssFile"))


def peaks_of(ranks: Sequence[Process]) -> list[int]:
    peaks = [0] * len(ranks)
    while any(each.poll() is None for each in ranks):
        for rank, process in enumerate(ranks):
            with contextlib.suppress(OSError, KeyError):
                peaks[rank] = max(peaks[rank], memory_of(process.pid))
        time.sleep(0.1)
    return peaks


def measure_memory(folder: Path, ids: int, shares_folder: bool) -> None:
    """Every training cell is an id of its own, and the second epoch changes every row again."""
    rows = ids // COLUMNS
    labels = np.random.default_rng(0).integers(2, size=rows)
    table = pa.table({"label": labels, **{f"C{column}": np.arange(rows) for column in range(COLUMNS)}})
    pyarrow.csv.write_csv(table, folder / "train.csv")
    pyarrow.csv.write_csv(table.slice(0, rows // 20), folder / "valid.csv")
    flags = [folder / "train.csv", "--valid", folder / "valid.csv", "--sparse", ",".join(table.column_names[1:])]
    flags += ["--dim", DIM, "--hidden", 16, "--batch-size", 8192, "--keep-checkpoints", 1, "--resume"]
    print("| Run | Hosts | Ids | A host's share, MB | Rank 0's peak, MB | Highest peak, MB | Over the share |")
    with tempfile.TemporaryDirectory(dir=folder) as out, Network(8) as network:
        for name, hosts, epochs in (("Training and saving", 8, 2), ("Resuming and saving", 5, 3)):
            hidden = None if shares_folder else Path(out)
            ranks = start(network, hosts, *flags, "--epochs", epochs, "--out", f"{out}/run", hidden=hidden)
            peaks = peaks_of(ranks)
            report_of(ranks)
            held = sum(part["rows"] for part in json.loads(Path(out, "run/model/model.json").read_text())["table"])
            share = held * ROW_BYTES / hosts
            figures = " | ".join(f"{each / 1e6:,.0f}" for each in (share, peaks[0], max(peaks)))
            print(f"| {name} | {hosts} | {held:,} | {figures} | {max(peaks) / share:.2f} |", flush=True)


def traffic_of(network: Network, hosts: int, *flags: object, hidden: Path | None = None) -> np.ndarray:
    """Returns each host's bytes in both directions, and the segments that it sent, in one whole run."""

    def counters() -> np.ndarray:
        each = [(network.bytes_sent(h) + network.bytes_received(h), network.segments_sent(h)) for h in range(hosts)]
        return np.array(each)

    before = counters()
    report_of(start(network, hosts, *flags, hidden=hidden))
    return np.asarray(counters() - before)


def measure_traffic(folder: Path, counts: Sequence[int]) -> None:
    """A figure is the difference between two runs, over that in their steps or checkpoints. A host has 128 rows."""
    steps = 10
    print("| Hosts | Step, kB | Segments | Checkpoint, kB | Segments | Without a shared folder, kB | Segments |")
    for hosts in counts:
        rows, batch = folder / "rows.csv", folder / "batch.csv"
        for path, batches in ((rows, 3 * steps), (batch, 1)):
            output_of((SHOAL, "synth", "--rows", 128 * hosts * batches, "--out", path))
        flags = ["--batch-size", 128 * hosts, "--valid-fraction", 0, "--max-restarts", 0]
        flags += ["--checkpoint-seconds", 3600, "--overwrite"]
        with Network(hosts) as network, tempfile.TemporaryDirectory(dir=folder) as out:
            network.use_largest_packets()
            short, long = (traffic_of(network, hosts, rows, *flags, "--max-steps", each) for each in (steps, 3 * steps))
            figures = [(long - short) / (2 * steps)]
            # With one step in each epoch, the two runs pause at the same places, and differ only in their checkpoints.
            flags += [batch, "--epochs", steps, "--out", f"{out}/run"]
            for hidden in (None, Path(out)):
                few = traffic_of(network, hosts, *flags, "--keep-checkpoints", 0, hidden=hidden)
                many = traffic_of(network, hosts, *flags, "--checkpoint-every", 1, hidden=hidden)
                figures.append((many - few) / steps)
        cells = " | ".join(f"{each[:, 0].max() / 1e3:,.0f} | {each[:, 1].max():,.0f}" for each in figures)
        print(f"| {hosts} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["memory", "traffic"], choices=["memory", "streamed", "traffic"])
    parser.add_argument("--ids", type=int, default=40_000_000)
    parser.add_argument("--hosts", type=int, nargs="+", default=[4, 8, 16, 32])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for part in arguments.parts:
            if part == "traffic":
                measure_traffic(Path(folder), arguments.hosts)
            else:
                measure_memory(Path(folder), arguments.ids, shares_folder=part == "memory")


if __name__ == "__main__":
    main()

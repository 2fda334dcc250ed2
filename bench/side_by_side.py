"""Runs Shoal and its peers in turns on the same two cores, and writes figures.md, figures.svg and figures.json."""

import argparse
import contextlib
import itertools
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import vw_baseline
from chart import draw
from figures import BOUND, ONE_THREAD, TWO_WORKERS, Figures, markdown
from harness import (
    HERE,
    SHOAL,
    THREADS,
    WORKERS,
    cpu_precisions,
    describe_machine,
    folder_for_cpu,
    one_epoch,
    output_of,
    pin_to_two_cores,
)
from network import can_make_hosts, isolate
from turns import Contender, Words, measure, take_turns
from workloads import DENSE_COLUMNS, WORKLOADS, Workload

TORCHREC = HERE.parent / ".venv" / "torchrec"
LAYOUTS = {"2 threads": THREADS, "2 workers": WORKERS}
MODES = {"eager": "", "compiled": ", compiled"}
FILE_ROWS = 1_000_000
PEERS_SHARE = 0.15
SMOKE_SCALE = 0.02


class Parts:
    """Each public method readies its files in the working folder, and yields its contenders."""

    def __init__(self, is_smoke: bool, notes: list[str]) -> None:
        self._scale, self._notes = SMOKE_SCALE if is_smoke else 1, notes
        self._modes = ["eager"] if is_smoke else list(MODES)
        self._workloads = [work.shortened(self._scale) for work in WORKLOADS.values()]
        self._file_rows = round(FILE_ROWS * self._scale)

    def training(self) -> Iterator[Contender]:
        precisions = [each for each in cpu_precisions() if each != "int8"]
        self._notes.append(
            "Training: Shoal runs a whole epoch, and its rate leaves out reading the file but counts shuffling and "
            f"growing the table. Its peers run {PEERS_SHARE:.0%} of those steps on ready tensors, after a warm-up that "
            "is not timed, nor is compiling. PyTorch's workers use DDP, and a peer's bf16 is autocast. TorchRec's "
            "single process calls FBGEMM directly. Two threads run eager and compiled, and two workers in one mode."
        )
        if len(precisions) == 1:
            self._notes.append("This CPU has no bf16.")
        if not can_make_hosts():
            self._notes.append("Ray Train was left out: only root can make the network namespace in which it runs.")
        for work, precision in itertools.product(self._workloads, precisions):
            contest = f"{work.name}, {precision}"
            shoal = (*one_epoch(work, _rows(work.name, work.rows)), "--precision", precision)
            layouts = {"Shoal, 2 threads": THREADS, TWO_WORKERS: WORKERS}
            if precision == "fp32":
                layouts[ONE_THREAD] = ("--workers", 1, "--threads", 1)
            for name, flags in layouts.items():
                yield Contender(contest, name, (*shoal, *flags), "rows_per_second")
            yield Contender(contest, BOUND, _matrix_bound(work, precision), "rows_per_second")
            for name, command, mode in self._training_peers(work, precision):
                yield Contender(contest, name, command, f"{work.name},{precision},{mode}", is_setting=True)
            if contest == "standard, fp32":
                yield from self._memory((*shoal, *THREADS))

    def pipeline(self) -> Iterator[Contender]:
        work, rows = WORKLOADS["small"], _rows("small", self._file_rows)
        self._notes.append(
            f"From a CSV to a saved model: one epoch of `small` on {self._file_rows:,} rows, from the start of the "
            "process to its end. DeepCTR-Torch has sparse gradients, fused optimizers and no penalties, which is "
            "faster than its defaults."
        )
        shoal = (*one_epoch(work, rows), *THREADS, "--out", "pipeline", "--overwrite")
        peer = (sys.executable, HERE / "deepctr_pipeline.py", work.name, rows, "deepctr.pt")
        yield Contender("pipeline", "Shoal", shoal, "wall_seconds")
        yield Contender("pipeline", "pandas and DeepCTR-Torch", peer, "wall_seconds")

    def lr(self) -> Iterator[Contender]:
        rows, new_rows = _rows("small", self._file_rows), _rows("small", self._file_rows // 10, seed=1)
        flags = ("--model", "lr", "--epochs", 1, "--valid-fraction", 0, *THREADS, "--out", "lr", "--overwrite")
        shoal, peer = (SHOAL, "train", rows, *flags), vw_baseline.train(vw_baseline.convert(rows), "lr.vw")
        output_of(shoal)
        output_of(peer)
        own_loss = measure((SHOAL, "evaluate", "lr", new_rows, "--json"))["logloss"]
        self._notes.append(
            f"LR: one pass over {self._file_rows:,} rows to a saved model, from the start of the process to its end. "
            "Vowpal Wabbit reads its own text format, made beforehand. The log loss on new rows is "
            f"{own_loss:.4f} for Shoal and {vw_baseline.log_loss(vw_baseline.convert(new_rows), 'lr.vw'):.4f} for it."
        )
        yield Contender("lr", "Shoal", shoal, "wall_seconds")
        yield Contender("lr", "Vowpal Wabbit", peer, "wall_seconds")

    def predicting(self) -> Iterator[Contender]:
        self._notes.append(
            "Predicting: Shoal's time is the whole command's, which loads the model, reads an epoch's worth of new "
            f"rows and writes the scores. PyTorch scores {2 * PEERS_SHARE:.0%} as many, as ready tensors, at its best "
            "batch size. Each side runs in each precision that the CPU has. PyTorch's bf16 is the whole module's, and "
            "its int8 is dynamic quantization of the layers."
        )
        for work in self._workloads:
            contest, rows = f"predicting {work.name}", _rows(work.name, work.rows, seed=1)
            output_of((*one_epoch(work, _rows(work.name, work.rows)), "--out", work.name))
            shoal = (SHOAL, "predict", work.name, rows, *THREADS, "--out", "scores.csv", "--precision")
            for precision in cpu_precisions():
                yield Contender(contest, f"Shoal, {precision}", (*shoal, precision), "wall_seconds", rows=work.rows)
            for (layout, flags), mode, precision in itertools.product(LAYOUTS.items(), self._modes, cpu_precisions()):
                name, setting = f"PyTorch, {precision}, {layout}{MODES[mode]}", f"{work.name},{precision},{mode}"
                yield Contender(contest, name, self._peer("torch-predicting", flags, 2 * PEERS_SHARE), setting, True)

    def reading(self) -> Iterator[Contender]:
        rows = _rows("small", self._file_rows)
        self._notes.append(f"Reading: {self._file_rows:,} rows of CSV to encoded ids, on two threads.")
        commands = {
            "Shoal": (SHOAL, "ingest", rows, "--json"),
            "pyarrow": (sys.executable, HERE / "pyarrow_baseline.py", rows),
        }
        for name, command in commands.items():
            yield Contender("reading", name, command, "read_seconds", rows=self._file_rows)

    def _peer(self, name: str, flags: Words, share: float = PEERS_SHARE) -> Words:
        path = ("env", f"PYTHONPATH={TORCHREC}") if name == "torchrec" else ()
        return (*path, sys.executable, HERE / "peer_rates.py", name, *flags, "--share", share * self._scale)

    def _training_peers(self, work: Workload, precision: str) -> Iterator[tuple[str, Words, str]]:
        """Each compilation takes seconds, so workers run in one mode. Compiling pays only with large batches."""
        for name, peer in (("PyTorch", "torch"), ("TorchRec", "torchrec")):
            for mode in self._modes:
                yield f"{name}, 2 threads{MODES[mode]}", self._peer(peer, THREADS), mode
            mode = self._modes[-1] if work.name == "standard" else "eager"
            yield f"{name}, 2 workers{MODES[mode]}", self._peer(peer, WORKERS), mode
        if precision == "fp32":
            yield "DeepCTR-Torch, 2 threads", self._peer("deepctr", THREADS), "eager"
            if can_make_hosts():
                yield "Ray Train, 2 workers", self._peer("ray", WORKERS), "eager"

    def _memory(self, shoal: Words) -> Iterator[Contender]:
        self._notes.append(
            "Memory: the peak resident size of one process of two threads, libraries included. Shoal holds the "
            f"epoch's rows and a table row for each id that it met. PyTorch holds {PEERS_SHARE:.0%} of the rows and a "
            "table row for each id that could occur."
        )
        yield Contender("memory", "Shoal", shoal, "peak_mb")
        yield Contender("memory", "PyTorch", (*self._peer("torch", THREADS), "standard,fp32,eager"), "peak_mb")


PARTS = [name for name in vars(Parts) if not name.startswith("_")]


def _rows(workload: str, count: int, seed: int = 0) -> Path:
    path = Path(f"{workload}-{count}-{seed}.csv")
    if not path.exists():
        output_of((SHOAL, "synth", "--workload", workload, "--rows", count, "--seed", seed, "--out", path))
    return path


def _matrix_bound(work: Workload, precision: str) -> Words:
    learned, hidden = len(work.sizes) * work.dim, ",".join(map(str, work.hidden))
    shape = ("--inputs", learned + DENSE_COLUMNS, "--learned", learned, "--hidden", hidden, "--batch", work.batch)
    return (SHOAL.with_name("matrix_bound"), *shape, "--threads", 2, "--precision", precision)


def _versions() -> dict[str, str]:
    versions = {"shoal": output_of((SHOAL, "--version")).split()[-1]}
    for name in ("torch", "deepctr-torch", "pandas", "ray", "vowpalwabbit", "pyarrow"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    for package in metadata.distributions(path=[str(TORCHREC)]):
        versions["torch for torchrec" if package.name == "torch" else package.name] = package.version
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, help="3, or 1 with --smoke")
    parser.add_argument("--smoke", action="store_true", help="few rows and no compiling, only to see that it all runs")
    parser.add_argument("--out", type=Path, default=SHOAL.with_name("bench"), help="where each CPU gets a folder")
    args = parser.parse_args()
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    pin_to_two_cores()
    if can_make_hosts():
        isolate()

    out = folder_for_cpu(args.out)
    figures = Figures(describe_machine(), _versions(), args.rounds or (1 if args.smoke else 3), args.smoke)
    parts = Parts(args.smoke, figures.notes)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in dict.fromkeys(args.parts):
            began_at = time.perf_counter()
            contenders = list(getattr(parts, name)())
            # Writing the new files to disk would take the cores from whoever runs first.
            os.sync()
            figures.runs |= take_turns(contenders, figures.rounds)
            figures.seconds[name] = math.ceil(time.perf_counter() - began_at)
            (out / "figures.json").write_text(figures.to_json())
            (out / "figures.md").write_text(markdown(figures))
            (out / "figures.svg").write_text(draw(figures))
    print(f"{markdown(figures)}\nThe table, its chart and each run's figure are in {out}.")


if __name__ == "__main__":
    main()

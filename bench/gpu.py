"""Runs Shoal and tuned PyTorch in turns on one GPU, on the `standard` sizes, and writes gpu.md and gpu.json.

Shoal's figure is the rate that the command reports. It leaves out reading the file. It counts the first steps,
shuffling, copying the rows to the GPU, finding each id's row and growing the table.

PyTorch's figure counts copying ready batches from pinned memory, and the steps. It leaves out compiling and a warm-up.
Its ids are already row numbers of a table that never grows, and it repeats 80 batches, so it touches fewer rows.
Each of its 24 settings keeps a process and up to 2 GB of the GPU, so a small GPU must take fewer in one run.
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from harness import SHOAL, describe_machine, output_of
from workloads import WORKLOADS, Workload

MODELS = ("deepfm", "dlrm")
PRECISIONS = ("fp32", "tf32", "bf16")
WAYS = {
    "sparse-eager": "sparse gradients and torch.optim.Adagrad, with nothing compiled",
    "sparse-compiled": "sparse gradients and torch.optim.Adagrad, with the layers compiled into CUDA graphs",
    "graph": "the whole step in one CUDA graph, with compiled layers and Adagrad on just the batch's rows",
    "graph-compiled": "the same graph, with the look-up and the table's update compiled too",
}
COMPILE_SECONDS = 170
RUN_SECONDS = 60


@dataclass(frozen=True)
class Sizes:
    """How much each side trains for one figure."""

    work: Workload
    file_rows: int
    shoal_seconds: float
    torch_seconds: float


FULL = Sizes(WORKLOADS["standard"], 768 * 4096, 2, 0.4)
TINY = Sizes(replace(FULL.work, hidden=(16, 16), batch=256, most_ids=100, steps=20), 1024, 0.01, 0.01)


@dataclass
class Results:
    """Each run's rows a second, by contest and contender, and what failed."""

    gpu: str
    cpu: str
    versions: dict[str, str]
    runs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        lines = [
            f"GPU: {self.gpu}. CPU: {self.cpu}. {versions}.",
            "Millions of rows a second: the median, and the range.",
            "",
        ]
        names = ["Shoal", *WAYS]
        lines += [
            f"| Model | {' | '.join(names)} | Shoal over PyTorch's best |",
            "| --- |" + " ---: |" * (len(names) + 1),
        ]
        for contest, runs in self.runs.items():
            medians = {name: statistics.median(rates) for name, rates in runs.items()}
            cells = {
                name: f"{medians[name] / 1e6:.2f} ({min(rates) / 1e6:.2f} to {max(rates) / 1e6:.2f})"
                for name, rates in runs.items()
            }
            own = medians.pop("Shoal", None)
            ratio = f"{math.floor(100 * own / max(medians.values())) / 100:.2f}" if own and medians else ""
            lines.append(f"| {contest} | {' | '.join(cells.get(name, '') for name in names)} | {ratio} |")
        lines += ["", *(f"- `{way}` is PyTorch with {meaning}." for way, meaning in WAYS.items())]
        return "\n".join([*lines, *(f"- FAILED: {failure}" for failure in self.failures), ""])

    def save(self, folder: Path) -> None:
        (folder / "gpu.md").write_text(self.markdown())
        (folder / "gpu.json").write_text(json.dumps(asdict(self), indent=2))


class ShoalRuns:
    """Trains with the command. A first run, which does not count, fills the cache and finds how many epochs to take."""

    def __init__(self, sizes: Sizes, rows: Path, flags: list[str]) -> None:
        work = sizes.work
        shape = ("--dim", work.dim, "--hidden", ",".join(map(str, work.hidden)), "--batch-size", work.batch)
        others = ("--device", "cuda", "--valid-fraction", 0, "--cache", rows.with_name("cache"), "--json")
        self._command, self._epochs = (SHOAL, "train", rows, *shape, *others, *flags), 3
        self._epochs = max(2, math.ceil(self.rate() * sizes.shoal_seconds / sizes.file_rows))

    def rate(self) -> float:
        words = [str(word) for word in (*self._command, "--epochs", self._epochs)]
        result = subprocess.run(words, capture_output=True, text=True, timeout=RUN_SECONDS)
        if result.returncode != 0:
            raise RuntimeError(f"{shlex.join(words)} ended with status {result.returncode}:\n{result.stderr}")
        return float(json.loads(result.stdout)["rows_per_second"])


class TorchRuns:
    """One of PyTorch's ways in a process of its own, so that all compile at once and each fails alone."""

    def __init__(self, stack: contextlib.ExitStack, sizes: Sizes, *choices: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=self._serve, args=(other_end, sizes, choices))
        self._process.start()
        stack.callback(self._process.kill)
        other_end.close()

    def wait_until_warm(self, deadline: float) -> None:
        self._answer(max(0, deadline - time.monotonic()))

    def rate(self) -> float:
        self._pipe.send(None)
        return self._answer(RUN_SECONDS)

    def _answer(self, seconds: float) -> float:
        if not self._pipe.poll(seconds):
            self._process.kill()
            raise TimeoutError("It gave no answer in time.")
        answer: float | str = self._pipe.recv()
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    @staticmethod
    def _serve(pipe: Connection, sizes: Sizes, choices: tuple[str, ...]) -> None:
        try:
            from gpu_baseline import Training

            training = Training(sizes.work, *choices)
            pipe.send(0.0)
            while True:
                pipe.recv()
                pipe.send(training.rows_per_second(sizes.torch_seconds))
        except Exception:
            pipe.send(traceback.format_exc())


def measure(args: argparse.Namespace, results: Results, folder: Path, stack: contextlib.ExitStack) -> None:
    sizes, device = (TINY, "cpu") if args.host else (FULL, "cuda")
    contests = {f"{model}, {precision}": (model, precision) for model in args.models for precision in args.precisions}
    contenders: dict[tuple[str, str], ShoalRuns | TorchRuns] = {}
    began_at = time.monotonic()

    @contextlib.contextmanager
    def attempt(contest: str, name: str) -> Iterator[None]:
        """A contender that fails is named in the table, and takes no further turn."""
        try:
            yield
        except (RuntimeError, OSError, EOFError, subprocess.TimeoutExpired) as error:
            print(f"{contest}: {name} failed:\n{error}", file=sys.stderr)
            last_line = (str(error).strip() or "Its process died.").splitlines()[-1]
            results.failures.append(f"{contest}, {name}: {last_line}")
            contenders.pop((contest, name), None)

    if "shoal" in args.sides:
        rows = folder / "rows.csv"
        output_of((SHOAL, "synth", "--workload", sizes.work.name, "--rows", sizes.file_rows, "--out", rows))
        for contest, (model, precision) in contests.items():
            flags = ["--model", model, "--precision", precision, *shlex.split(args.shoal_flags)]
            with attempt(contest, "Shoal"):
                contenders[contest, "Shoal"] = ShoalRuns(sizes, rows, flags)
    if "torch" in args.sides:
        keys = list(itertools.product(contests, args.ways))
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(1, len(os.sched_getaffinity(0)) // len(keys)))
        started = {(contest, way): TorchRuns(stack, sizes, *contests[contest], way, device) for contest, way in keys}
        contenders |= started
        deadline = time.monotonic() + COMPILE_SECONDS
        for key, each in started.items():
            with attempt(*key):
                each.wait_until_warm(deadline)
    print(f"All were ready after {time.monotonic() - began_at:.0f} s.", file=sys.stderr)

    for number in range(1, args.rounds + 1):
        for contest, name in itertools.product(contests, ["Shoal", *WAYS]):
            if (contest, name) in contenders:
                with attempt(contest, name):
                    rate = contenders[contest, name].rate()
                    results.runs.setdefault(contest, {}).setdefault(name, []).append(rate)
                    print(f"Round {number}, {contest}: {name}: {rate:,.0f}", file=sys.stderr)
        results.save(args.out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, choices in (
        ("sides", ("shoal", "torch")),
        ("models", MODELS),
        ("precisions", PRECISIONS),
        ("ways", WAYS),
    ):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--shoal-flags", default="", help="more flags for the command, as in --shoal-flags='--threads 4'"
    )
    parser.add_argument("--host", action="store_true", help="tiny sizes and no GPU, only to see that it all runs")
    parser.add_argument("--out", type=Path, default=SHOAL.with_name("bench"), help="the folder for the figures")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.host:
        os.environ["SHOAL_CUDA_PLUGIN"] = "libshoal_cuda_host.so"
        gpu = "none, so these figures mean nothing"
    elif shutil.which("nvidia-smi"):
        gpu = output_of(("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")).splitlines()[0]
    else:
        parser.error("there is no NVIDIA driver here; --host runs without one")

    args.out.mkdir(parents=True, exist_ok=True)
    versions = {"Shoal": output_of((SHOAL, "--version")).split()[-1], "PyTorch": version("torch")}
    results = Results(gpu, f"{len(os.sched_getaffinity(0))} cores of {describe_machine()}", versions)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(lambda: print(results.markdown(), end=""))
        measure(args, results, Path(folder), stack)
    sys.exit(1 if results.failures else 0)


if __name__ == "__main__":
    main()

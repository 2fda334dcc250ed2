"""Runs contenders in turns, so that a slow spell of the machine falls on all alike."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from figures import FINALIST_SHARE, QUALIFYING_ROUNDS, Runs, library

Words = tuple[object, ...]


@dataclass(frozen=True)
class Contender:
    contest: str
    name: str
    command: Words
    key: str
    """Of its figure, in what `measure` returns."""
    is_setting: bool = False
    """The key is also a word for the command, which then runs once for all of its settings. More is better."""
    rows: int | None = None
    """If given, the key's value is seconds, and the figure is rows a second."""


def measure(command: Words) -> dict[str, float]:
    """The command's `wall_seconds`, `cpu_seconds` and `peak_mb`, and the JSON object that it prints last, if any."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began_at = time.perf_counter()
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began_at, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            sys.exit(f"{' '.join(words)} failed:\n{errors.read()}")
        text = output.read()
    report = json.loads(text[start:]) if (start := f"\n{text}".rfind("\n{")) >= 0 else {}
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {**report, "wall_seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": usage.ru_maxrss * 1.024e-3}


def finalists(contenders: Sequence[Contender], runs: Runs) -> list[Contender]:
    """Leaves out each setting that was far behind another of the same library in every qualifying round."""

    def was_close(contender: Contender, number: int) -> bool:
        rivals = runs[contender.contest]
        best = max(figures[number] for name, figures in rivals.items() if library(name) == library(contender.name))
        return rivals[contender.name][number] >= FINALIST_SHARE * best

    return [
        each
        for each in contenders
        if not each.is_setting or any(was_close(each, number) for number in range(QUALIFYING_ROUNDS))
    ]


def take_turns(
    contenders: Sequence[Contender], rounds: int, run: Callable[[Words], dict[str, float]] = measure
) -> Runs:
    runs: Runs = {}
    for number in range(1, rounds + 1):
        groups: dict[Words, list[Contender]] = defaultdict(list)
        for each in contenders if number <= QUALIFYING_ROUNDS else finalists(contenders, runs):
            groups[each.command].append(each)
        for command, group in groups.items():
            result = run((*command, *(each.key for each in group if each.is_setting)))
            for each in group:
                figure = each.rows / result[each.key] if each.rows else result[each.key]
                runs.setdefault(each.contest, {}).setdefault(each.name, []).append(figure)
                print(f"Round {number}, {each.contest}: {each.name}: {figure:,.6g}", file=sys.stderr)
    return runs

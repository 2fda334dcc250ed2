"""Saves and restores the global random generators of Python, NumPy and PyTorch."""

import contextlib
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from shoal._common.environment import restoring_environment


def uses_cuda() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def get_random_state(with_cuda: bool = True) -> dict[str, Any]:
    state = {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()}
    return {**state, "cuda": torch.cuda.get_rng_state()} if with_cuda and uses_cuda() else state


def set_random_state(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])
    if "cuda" in state and uses_cuda():
        torch.cuda.set_rng_state(state["cuda"])


class RandomState:
    """Holds a run's own states of the global random generators, so that its seed does not disturb the caller's."""

    # The trials of a search on Ray are threads, which share the global generators.
    _lock = threading.RLock()

    def __init__(self, seed: int) -> None:
        self.state: dict[str, Any] = {
            "torch": torch.Generator().manual_seed(seed).get_state(),
            "numpy": np.random.RandomState(seed % 2**32).get_state(),
            "python": random.Random(seed).getstate(),
        }

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes the code inside the block draw from these states, and advance them."""
        with self._lock:
            callers = get_random_state(with_cuda=False)
            set_random_state(self.state)
            try:
                yield
            finally:
                self.state = get_random_state(with_cuda=False)
                set_random_state(callers)


@contextlib.contextmanager
def preserving_process_state() -> Iterator[None]:
    """Undoes what a worker in the caller's own process changes: the environment, the threads and the generators."""
    threads, random_state = torch.get_num_threads(), get_random_state()
    try:
        with restoring_environment():
            yield
    finally:
        torch.set_num_threads(threads)
        set_random_state(random_state)

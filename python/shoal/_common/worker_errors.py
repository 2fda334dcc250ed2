"""Carries an exception from the user's code in a worker to the caller."""

import contextlib
import importlib
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from shoal import _core
from shoal._common.errors import DivergedError, InputError, Stopped, WorkerError

working_rank: int | None = None
"""Set in the process of a worker that runs the user's code."""


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


@contextlib.contextmanager
def failing_together(run: _core.Run) -> Iterator[None]:
    """Tells the other ranks of any exception, and ends the run's connections in any case."""
    try:
        yield
    except BaseException as error:
        kind = next((each for each in (WorkerError, InputError, DivergedError) if isinstance(error, each)), None)
        text = str(error) if kind else "".join(traceback.format_exception_only(error)).strip()
        rank = error.rank if isinstance(error, WorkerError) else run.rank
        name = "Interrupted" if isinstance(error, KeyboardInterrupt | SystemExit) else kind.__name__ if kind else ""
        run.announce(name, text.encode(errors="replace").decode(), rank)
        raise
    finally:
        run.close()


class Failures:
    """For the workers of this host, whose `ranks` it is given. Make it before they start."""

    def __init__(self, ranks: list[int]) -> None:
        self._ranks = ranks
        self._channel = _core.Channel(len(ranks))

    @contextlib.contextmanager
    def watching(self, rank: int) -> Iterator[None]:
        """Surrounds each call into the user's code in a worker."""
        global working_rank
        working_rank = rank
        try:
            yield
        except Stopped:
            raise
        except BaseException as error:
            self._channel.send(self._ranks.index(rank), pickle.dumps(_take_apart(error, rank)))
            raise
        finally:
            # A worker is killed when the run ends, and would take what the user printed with it.
            flush_output()

    def explain(self, error: WorkerError) -> WorkerError:
        """An error with the worker's traceback that is also of the type that was raised there, if one was."""
        message = error.rank in self._ranks and self._channel.receive(self._ranks.index(error.rank))
        if not message:
            return error
        text, parts = pickle.loads(message)
        return _blend(f"{error}{text}", error.rank, parts)


def from_elsewhere(error: BaseException, rank: int) -> WorkerError:
    """The same for an exception in this process, which is not the caller's. The result can be pickled."""
    text, parts = _take_apart(error, rank)
    return _blend(f"rank {rank} failed{text}", rank, parts)


def _take_apart(error: BaseException, rank: int) -> tuple[str, list[bytes]]:
    frames = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    theirs = [frame for frame in frames.stack if not frame.filename.startswith(ours)]
    frames.stack = traceback.StackSummary.from_list(theirs or frames.stack)
    text = f": {error}\n\nOn rank {rank}:\n{''.join(frames.format()).rstrip()}"
    return text, [_try_pickle(part) for part in (error.args, vars(error), *type(error).__mro__)]


def _blend(text: str, rank: int, parts: list[bytes]) -> WorkerError:
    arguments, attributes, *lineage = map(_try_unpickle, parts)
    kind = next((kind for kind in lineage if kind is not None and issubclass(kind, Exception)), Exception)
    members = {"__str__": lambda self: text, "__reduce__": lambda self: (_blend, (text, rank, parts))}
    result: WorkerError = type("WorkerError", (WorkerError,), {**members, "__module__": "shoal"})()
    for bases in ((kind, WorkerError), (WorkerError, kind)):
        with contextlib.suppress(TypeError):
            blended: Any = type(kind.__name__, bases, {**members, "__module__": kind.__module__})
            # Only the built-in class that gives it its layout can make it.
            result = (OSError if issubclass(blended, OSError) else blended).__new__(blended)
    result.args = arguments or ()
    vars(result).update(attributes or {}, rank=rank)
    return result


def pickler() -> Any:
    """Ray's own cloudpickle if Ray is in use, because only one copy of it can know a class that comes back."""
    return sys.modules.get("ray.cloudpickle") or importlib.import_module("cloudpickle")


def pickled(value: object) -> bytes:
    """By name where that works, so that a class is the same one for the caller."""
    try:
        return pickle.dumps(value)
    except Exception:
        return bytes(pickler().dumps(value))


def _try_pickle(value: object) -> bytes:
    try:
        return pickled(value)
    except Exception:
        return pickle.dumps(None)


def _try_unpickle(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception:
        return None

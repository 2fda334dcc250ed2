"""Carries an exception from the user's code in a worker to the caller."""

import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from shoal import _core
from shoal._common import PACKAGE_FOLDER
from shoal._common.errors import DivergedError, InputError, Message, Option, Stopped, WorkerError, message_of
from shoal._common.pickling import pickled
from shoal._common.worker import declare_rank_variables, set_rank


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


_core.register_hooks(flush_output=flush_output, declare_rank_variables=declare_rank_variables)


@contextlib.contextmanager
def announcing_failure(run: _core.Run) -> Iterator[None]:
    """Tells the other ranks of any exception, and ends the run's connections in any case."""
    try:
        yield
    except BaseException as error:
        if kinds := [each.kind for each in (WorkerError, InputError, DivergedError) if isinstance(error, each)]:
            kind, message = kinds[0], message_of(error)
        else:
            is_signal = isinstance(error, KeyboardInterrupt | SystemExit)
            kind = _core.ErrorKind.INTERRUPTED if is_signal else _core.ErrorKind.SYSTEM
            message = Message("".join(traceback.format_exception_only(error)).strip())
        parts = [(each.encode(errors="replace").decode(), isinstance(each, Option)) for each in message.parts]
        run.announce(kind, parts, error.rank if isinstance(error, WorkerError) else run.rank)
        raise
    finally:
        run.close()


class ExceptionChannel:
    """Carries exceptions from the engine's forked workers to their supervisor, through shared memory.

    It serves the `ranks` of one host, and must be made before they are forked.
    """

    def __init__(self, ranks: list[int]) -> None:
        self._ranks = ranks
        self._channel = _core.Channel(len(ranks))

    @contextlib.contextmanager
    def capturing(self, rank: int) -> Iterator[None]:
        """Surrounds each call into the user's code in a worker, and sends what that raises to the supervisor."""
        set_rank(rank)
        try:
            yield
        except Stopped:
            raise
        except BaseException as error:
            self._channel.send(self._ranks.index(rank), pickle.dumps(_serialize(error, rank)))
            raise
        finally:
            # A worker is killed when the run ends, and would take what the user printed with it.
            flush_output()

    def explain(self, error: WorkerError) -> WorkerError:
        """Adds the traceback and the type of the exception that the failed worker sent, if it sent one."""
        message = error.rank in self._ranks and self._channel.receive(self._ranks.index(error.rank))
        if not message:
            return error
        text, parts = pickle.loads(message)
        return _rebuild(f"{error}{text}", error.rank, parts)


def as_worker_error(error: BaseException, rank: int) -> WorkerError:
    """Turns an exception in a worker's process into an error with its traceback and type that can be pickled."""
    text, parts = _serialize(error, rank)
    return _rebuild(f"rank {rank} failed{text}", rank, parts)


def _serialize(error: BaseException, rank: int) -> tuple[str, list[bytes]]:
    """Returns the text with the user's frames, and separate pickles of the arguments, attributes and classes."""
    frames = traceback.TracebackException.from_exception(error)
    ours = PACKAGE_FOLDER + os.sep
    theirs = [frame for frame in frames.stack if not frame.filename.startswith(ours)]
    frames.stack = traceback.StackSummary.from_list(theirs or frames.stack)
    text = f": {error}\n\nOn rank {rank}:\n{''.join(frames.format()).rstrip()}"
    return text, [_try_pickle(part) for part in (error.args, vars(error), *type(error).__mro__)]


def _rebuild(text: str, rank: int, parts: list[bytes]) -> WorkerError:
    """Returns a `WorkerError` that is also of the nearest of the exception's classes that can be unpickled here."""
    arguments, attributes, *classes = map(_try_unpickle, parts)
    kind = next((kind for kind in classes if kind is not None and issubclass(kind, Exception)), Exception)
    members = {"__str__": lambda self: text, "__reduce__": lambda self: (_rebuild, (text, rank, parts))}
    result: WorkerError = type("WorkerError", (WorkerError,), {**members, "__module__": "shoal"})()
    for bases in ((kind, WorkerError), (WorkerError, kind)):
        with contextlib.suppress(TypeError):
            combined: Any = type(kind.__name__, bases, {**members, "__module__": kind.__module__})
            # Only the built-in class that gives it its layout can make it.
            result = (OSError if issubclass(combined, OSError) else combined).__new__(combined)
    result.args = arguments or ()
    vars(result).update(attributes or {}, rank=rank)
    return result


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

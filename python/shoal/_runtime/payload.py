"""Packs the user's objects for the workers."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Collection
from types import ModuleType
from typing import IO, Any, ClassVar, Protocol

from shoal._common.errors import InputError
from shoal._common.pickling import pickler


class Payload(Protocol):
    """Wraps a user's object that is sent to the workers, each of which loads it when it is ready to."""

    def load(self) -> Any: ...


class InheritedPayload:
    """Passes an object to the workers that are forked while this payload exists. Only its id is pickled."""

    _all: ClassVar[weakref.WeakValueDictionary[int, InheritedPayload]] = weakref.WeakValueDictionary()

    def __init__(self, value: object) -> None:
        self._value = value
        self._all[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return InheritedPayload._find, (id(self),)

    @staticmethod
    def _find(number: int) -> InheritedPayload:
        return InheritedPayload._all[number]

    def load(self) -> Any:
        return self._value


class PickledPayload:
    """Pickles an object once for all workers. Ray's references stay outside the pickle, where Ray can count them.

    Args:
        what: Names the objects, for an error.
        put: Turns the bytes into what travels, such as a reference to them.
        by_value: Names the modules whose code and globals travel too.
    """

    def __init__(
        self, value: object, what: str, put: Callable[[bytes], Any] = bytes, by_value: Collection[str] = ()
    ) -> None:
        stream = io.BytesIO()
        references = _dump(value, what, by_value, stream)
        self._content, self._references = put(stream.getvalue()), references
        # The value may own what the references stand for.
        self._value = value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_value": None}

    def load(self) -> Any:
        content, references = self._content, self._references
        if not isinstance(content, bytes):
            import ray

            content = ray.get(content)

        class Unpickler(pickle.Unpickler):
            """Puts Ray's references back in their places."""

            def persistent_load(self, number: int) -> Any:
                return references[number]

        return Unpickler(io.BytesIO(content)).load()


def check_picklable(value: object, what: str, by_value: Collection[str]) -> None:
    """Raises what a `PickledPayload` with these arguments would."""
    with open(os.devnull, "wb") as nowhere:
        _dump(value, what, by_value, nowhere)


def _dump(value: object, what: str, by_value: Collection[str], stream: IO[bytes]) -> list[Any]:
    """Returns Ray's references, which the pickle holds by their place in that list."""
    cloudpickle, references = pickler(), []

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc, name-defined]
        """Leaves Ray's references out of the pickle, and lists them."""

        def persistent_id(self, item: object) -> int | None:
            if type(item).__name__ not in ("ObjectRef", "ClientObjectRef"):
                return None
            references.append(item)
            return len(references) - 1

        def reducer_override(self, item: object) -> Any:
            # cloudpickle knows only plain modules. PyTorch has some of other classes, such as `torch.backends.cudnn`.
            if isinstance(item, ModuleType) and type(item) is not ModuleType and item.__name__ in sys.modules:
                return importlib.import_module, (item.__name__,)
            return super().reducer_override(item)

    with contextlib.ExitStack() as registered:
        for name in set(by_value) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            Pickler(stream).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
            raise InputError(f"{what} go to other processes, but one of them cannot be pickled: {error}") from error
    return references

"""The user's objects, on their way to the agents."""

from __future__ import annotations

import io
import pickle
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from shoal._errors import InputError
from shoal._failures import pickler


class Parcel(Protocol):
    def open(self) -> Any: ...


class Inherited:
    """For agents that are forked while it exists. Only its number is pickled."""

    _all: ClassVar[weakref.WeakValueDictionary[int, Inherited]] = weakref.WeakValueDictionary()

    def __init__(self, value: object) -> None:
        self._value = value
        self._all[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Inherited._find, (id(self),)

    @staticmethod
    def _find(number: int) -> Inherited:
        return Inherited._all[number]

    def open(self) -> Any:
        return self._value


class Payload:
    """It is pickled once for all agents. Ray's references stay outside the pickle, where Ray can count them.

    Args:
        what: Names the objects, for an error.
        put: Turns the bytes into what travels, such as a reference to them.
    """

    def __init__(self, value: object, what: str, put: Callable[[bytes], Any] = bytes) -> None:
        references: list[Any] = []

        class Pickler(pickler().CloudPickler):  # type: ignore[misc]
            def persistent_id(self, item: object) -> int | None:
                if type(item).__name__ not in ("ObjectRef", "ClientObjectRef"):
                    return None
                references.append(item)
                return len(references) - 1

        stream = io.BytesIO()
        try:
            Pickler(stream).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
            raise InputError(f"{what} go to other processes, but one of them cannot be pickled: {error}") from error
        self._content, self._references = put(stream.getvalue()), references
        # The value may own what the references stand for.
        self._value = value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_value": None}

    def open(self) -> Any:
        content, references = self._content, self._references
        if not isinstance(content, bytes):
            import ray

            content = ray.get(content)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return references[number]

        return Unpickler(io.BytesIO(content)).load()

"""The user's objects, pickled once for all agents."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

from shoal._errors import InputError
from shoal._failures import pickler


class Payload:
    """Ray's references stay outside the pickle, where Ray can count them.

    Args:
        put: Turns the bytes into what travels, such as a reference to them.
    """

    def __init__(self, value: object, put: Callable[[bytes], Any] = bytes) -> None:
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
            raise InputError(
                "the module, the loss, the optimizer, the metrics and any callback with on_step_end go to other"
                f" processes, but one of them cannot be pickled: {error}"
            ) from error
        self._content, self._references = put(stream.getvalue()), references

    def open(self) -> Any:
        content, references = self._content, self._references
        if not isinstance(content, bytes):
            import ray

            content = ray.get(content)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return references[number]

        return Unpickler(io.BytesIO(content)).load()

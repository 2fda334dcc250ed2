"""Ties the preprocessing to a trained module, whose weights have no meaning under any other."""

from __future__ import annotations

from typing import Any

from torch import nn

from shoal.torch._engine.arguments import ArgumentBuilder

_MEMORY = "_shoal_feed"


class _Memory:
    """It follows a module through `deepcopy`, and leaves no trace of Shoal in a pickle."""

    def __init__(self, feed: ArgumentBuilder) -> None:
        self.feed = feed

    def __deepcopy__(self, memo: Any) -> _Memory:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def remembered_feed(module: nn.Module) -> ArgumentBuilder | None:
    """How the module was fed, if Shoal trained or loaded it."""
    return getattr(vars(module).get(_MEMORY), "feed", None)


def remember_feed(module: nn.Module, feed: ArgumentBuilder) -> None:
    vars(module)[_MEMORY] = _Memory(feed)

"""Lets each host keep its own pages of a run's checkpoints in the run's object store."""

from __future__ import annotations

import functools
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from shoal import _core
from shoal._common.errors import Message, ShoalError, message_of
from shoal._common.reporting import Reporter

if TYPE_CHECKING:
    from shoal._storage.object_store import ObjectStore

_MOST_SECONDS_OF_OTHER_HOSTS = 30
"""Another host soon gives up on a store, because rank 0 can take its place."""


def is_page_of_other_host(path: str) -> bool:
    """Tells whether a file of a run folder has table rows that a host other than the first wrote."""
    folder, name = PurePosixPath(path).parent, PurePosixPath(path).name
    return folder.parent.name == "checkpoints" and _core.shard_of_file(name) > 0


class PageStore:
    """Implements the engine's `PageStore`, which src/state/page_file.h describes.

    Only rank 0 must reach the store. Any other host that cannot do so warns, and leaves its pages to rank 0.
    """

    def __init__(self, url: str, timeout: float, is_first: bool, reporter: Reporter) -> None:
        self._url, self._is_first, self._reporter = url, is_first, reporter
        self._timeout = timeout if is_first else min(timeout, _MOST_SECONDS_OF_OTHER_HOSTS)
        self._can_write = True

    @classmethod
    def of(cls, options: _core.TrainOptions, is_first: bool, reporter: Reporter) -> PageStore | None:
        """Returns None unless the run is kept in an object store. Call it before `out` is made a local folder."""
        is_object_store = _core.is_url(options.out) and not options.out.startswith("file://")
        return cls(options.out, options.timeout, is_first, reporter) if is_object_store else None

    @functools.cached_property
    def _store(self) -> ObjectStore:
        from shoal._storage.object_store import ObjectStore

        return ObjectStore(self._url, self._timeout)

    def upload(self, local: str, path: str) -> bool:
        try:
            if self._can_write:
                self._store.put(Path(local), path)
        except ShoalError as error:
            self._can_write = False
            self._reporter.log(Message("a host's rows will pass through rank 0: ", message_of(error)), True)
        return self._can_write

    def download(self, path: str, local: str) -> bool:
        try:
            self._store.download(path, Path(local))
        except ShoalError:
            # A store that only fails to answer must not make a sound checkpoint pass for a damaged one.
            if self._is_first and path in self._store.listing():
                raise
            return False
        return True

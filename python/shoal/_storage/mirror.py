"""Keeps a run folder that the engine cannot write to itself: in an object store, or on another machine."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from shoal import _core
from shoal._common.errors import ShoalError
from shoal._common.reporting import Reporter
from shoal._storage.stores import FolderStore, Listing, Store, with_parent, without_secrets

_RECORD, _MODEL, _SHELF = "run.json", "model", "checkpoints"
_ACTIVITY, _PROFILE = "activity.json", "profile"


class Mirror:
    """The engine works in `folder`, and `push` copies what it has finished there to the store. So does leaving it.

    It fills the folder from the store, and points `options` at it.

    Args:
        may_write: Throws if this process no longer speaks for the run.
        after_push: Hears the checkpoints that a push has added.
    """

    def __init__(
        self,
        store: Store,
        folder: Path,
        options: _core.TrainOptions,
        reporter: Reporter,
        may_write: Callable[[], object] = lambda: None,
        after_push: Callable[[list[str]], object] = lambda units: None,
    ) -> None:
        self._store, self._local, self._reporter = store, FolderStore(folder), reporter
        self._may_write, self._after_push = may_write, after_push
        reporter.names[str(folder)] = store.name
        inside = part_within(options.resume_from, options.out)
        self._pull(folder, options.resume or inside is not None)
        options.out = str(folder)
        if inside is not None:
            options.resume_from = str(folder / inside)

    def __enter__(self) -> Mirror:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            self.push()
        except ShoalError as failure:
            if error is None:
                raise
            if str(failure) != str(error):
                self._reporter.log(f"could not store what the run had reached: {failure}", is_warning=True)

    def push(self) -> None:
        units = units_of(self._local.listing())
        changed = sorted(unit for unit, files in units.items() if self._pushed.get(unit) != files)
        gone = sorted(unit for unit in self._pushed if unit not in units and unit.startswith(_SHELF))
        if not changed:
            return
        self._may_write()
        # One that is later than all ours is from before this run, and must never be taken for its latest.
        newest = max((unit for unit in units if unit.startswith(_SHELF)), default="")
        self._remove([unit for unit in gone if unit > newest])
        for unit in changed:
            self._pushed.pop(unit, None)
            put(self._store, self._local.root, unit, units[unit], self._pushed)
            self._pushed[unit] = units[unit]
        self._remove([unit for unit in gone if unit < newest])
        self._after_push([unit for unit in changed if unit.startswith(_SHELF)])

    def _pull(self, folder: Path, resumes: bool) -> None:
        """The engine only looks at the names of most files, so those stay empty."""
        stored = units_of(self._store.listing())
        whole = [unit for unit in stored if f"{unit}/checkpoint.json" in stored[unit]]
        torn = [unit for unit in stored if unit.startswith(_SHELF) and unit not in whole]
        if whole and f"{_MODEL}/model.json" not in stored.get(_MODEL, ()):
            torn.append(_MODEL)
        files = {path: identity for unit in stored if unit not in torn for path, identity in stored[unit].items()}
        needed = {path for path in files if path.endswith(".json") or (resumes and path.startswith(_SHELF))}
        self._store.download_all({path: files[path] for path in needed}, folder)
        for path in files.keys() - needed:
            with_parent(folder / path).touch()
        self._pushed = {**{unit: {} for unit in torn}, **units_of(self._local.listing())}

    def _remove(self, units: list[str]) -> None:
        for unit in units:
            self._store.remove(unit)
            del self._pushed[unit]


def units_of(listing: Listing) -> dict[str, Listing]:
    """The files of the records, of the model, of the profile and of each checkpoint."""
    units: dict[str, Listing] = collections.defaultdict(dict)
    for path, identity in listing.items():
        parts = path.split("/")
        if path in (_RECORD, _ACTIVITY) or parts[0] in (_MODEL, _PROFILE):
            units[parts[0]][path] = identity
        elif parts[0] == _SHELF and len(parts) > 2 and parts[1].startswith("step-"):
            units["/".join(parts[:2])][path] = identity
    return dict(units)


def put(store: Store, folder: Path, unit: str, files: Listing, pushed: dict[str, Listing]) -> None:
    """A file that is already there, in a unit that was `pushed`, does not travel again if the store can copy it."""
    there = {identity: path for others in pushed.values() for path, identity in others.items()}
    store.begin(unit)
    for path in sorted(files, key=lambda path: (path.endswith(".json"), -path.count("/"))):
        name = path.removeprefix(unit).lstrip("/")
        if files[path] in there and (folder / path).stat().st_size <= store.most_bytes_to_copy:
            # The earlier checkpoint may have been deleted from the store. Any other fault comes again below.
            with contextlib.suppress(ShoalError):
                store.copy(there[files[path]], name)
                continue
        store.add(folder / path, name)
    store.commit()


def part_within(place: str, folder: str) -> str | None:
    """The way from `folder` to `place`, if that is in it."""
    if not place or not folder:
        return None
    place, folder = (
        without_secrets(each) if _core.is_url(each) else os.path.realpath(each) for each in (place, folder)
    )
    return f"{place}/".removeprefix(f"{folder}/") if f"{place}/".startswith(f"{folder}/") else None

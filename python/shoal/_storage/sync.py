"""Local copies of the folders that the engine cannot reach itself: those at a URL, or on another machine."""

from __future__ import annotations

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from shoal import _core
from shoal._common.errors import InputError, NotFoundError, ShoalError
from shoal._common.reporting import Reporter
from shoal._storage.pages import is_page_of_other_host
from shoal._storage.stores import FolderStore, Listing, Store, with_parent

_MODEL, _CHECKPOINTS = _core.MODEL_FOLDER, "checkpoints"
_OTHER_ARTIFACTS = (_core.RECORD_FILE, _core.ACTIVITY_FILE, "profile")


class RunFolderSyncer(contextlib.AbstractContextManager["RunFolderSyncer"]):
    """Keeps a run folder in a store up to date with the local folder in which the engine works.

    The local folder starts as a copy of the stored one. `upload` stores what the engine has finished since, and so does
    the end of a `with` block.

    Args:
        has_page_store: Whether the hosts keep their own pages in the store, so that empty files stand for them here.
    """

    def __init__(
        self, store: Store, folder: Path, resumes: bool, reporter: Reporter, has_page_store: bool = False
    ) -> None:
        self._has_page_store = has_page_store
        self.before_upload: Callable[[], object] = lambda: None
        """This hook may raise, if the process has been replaced and must no longer write."""
        self.after_upload: Callable[[list[str]], object] = lambda checkpoints: None
        """This hook gets the checkpoints that an upload has added."""
        self._store, self._local, self._reporter = store, FolderStore(folder), reporter
        reporter.names[str(folder)] = store.name
        self._stored = self._download(resumes)
        """The artifacts that the store has, with the fingerprints of their local files."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.upload()
            if self._has_page_store and error is None:
                # A checkpoint that was given up leaves the pages of the hosts that had written theirs.
                for name, files in _artifacts_in(self._store).items():
                    if all(map(is_page_of_other_host, files)):
                        self._store.remove(name)
        except ShoalError as failure:
            if error is None:
                raise
            if str(failure) != str(error):
                self._reporter.log(f"could not store what the run had reached: {failure}", is_warning=True)

    def upload(self) -> None:
        """Stores the artifacts that have changed, and deletes the checkpoints that the engine has deleted."""
        artifacts = _artifacts_in(self._local)
        changed = sorted(name for name, files in artifacts.items() if self._stored.get(name) != files)
        deleted = sorted(name for name in self._stored if name not in artifacts and _is_checkpoint(name))
        if not changed:
            return
        self.before_upload()
        # A checkpoint later than all local ones is from before this run, and must never be taken for its latest.
        newest = max(filter(_is_checkpoint, artifacts), default="")
        self._remove([name for name in deleted if name > newest])
        for name in changed:
            self._stored.pop(name, None)
            _upload_artifact(self._store, self._local.root, name, artifacts[name], self._stored)
            self._stored[name] = artifacts[name]
        self._remove([name for name in deleted if name < newest])
        self.after_upload([name for name in changed if _is_checkpoint(name)])

    def _download(self, resumes: bool) -> dict[str, Listing]:
        """Fills the local folder. The engine only looks at the names of most files, so those stay empty."""
        stored, folder = _artifacts_in(self._store), self._local.root
        complete = [name for name in stored if f"{name}/checkpoint.json" in stored[name]]
        incomplete = [name for name in stored if _is_checkpoint(name) and name not in complete]
        if complete and f"{_MODEL}/model.json" not in stored.get(_MODEL, ()):
            incomplete.append(_MODEL)
        files = {path: each for name in stored if name not in incomplete for path, each in stored[name].items()}
        needed = {path for path in files if path.endswith(".json") or (resumes and _is_checkpoint(path))}
        needed -= {path for path in needed if self._has_page_store and is_page_of_other_host(path)}
        self._store.download_all({path: files[path] for path in needed}, folder)
        for path in files.keys() - needed:
            with_parent(folder / path).touch()
        return {**{name: {} for name in incomplete}, **_artifacts_in(self._local)}

    def _remove(self, artifacts: list[str]) -> None:
        for name in artifacts:
            self._store.remove(name)
            del self._stored[name]


def localize(
    options: _core.TrainOptions,
    scratch: Path,
    reporter: Reporter,
    store: Store | None = None,
    has_page_store: bool = False,
) -> RunFolderSyncer | None:
    """Points `options.out` and `options.resume_from` at copies in `scratch`, if they are URLs.

    Returns the syncer of `out`, or None if the engine writes to `out` itself.

    Args:
        store: The store of an `out` that is no URL, but is to be synced all the same.
        has_page_store: Whether the engine gets a `PageStore`.
    """
    syncer = None
    if (store := _open_store(options.out, options.timeout) if _core.is_url(options.out) else store) is not None:
        inside = path_within(options.resume_from, options.out)
        syncer = RunFolderSyncer(store, scratch / "run", options.resume or inside is not None, reporter, has_page_store)
        options.out = str(scratch / "run")
        if inside is not None:
            options.resume_from = str(scratch / "run" / inside)
    if _core.is_url(options.resume_from):
        options.resume_from = _download(options.resume_from, scratch / "resumed", reporter, options.timeout)
    return syncer


@contextlib.contextmanager
def local_copy(place: str, reporter: Reporter, timeout: float | None = None, only: str = "") -> Iterator[str]:
    """Yields `place` itself if it is a path, and a temporary copy if it is a URL.

    Args:
        only: The one artifact to download, if the URL has it.
    """
    if not _core.is_url(place):
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        yield _download(place, Path(folder), reporter, timeout or _core.TrainOptions().timeout, only)


def upload_model(run_folder: str, store: Store) -> None:
    """Copies only the model of a local run folder to `store`."""
    _upload_artifact(store, Path(run_folder), _MODEL, _artifacts_in(FolderStore(run_folder))[_MODEL], {})


def path_within(place: str, folder: str) -> str | None:
    """Returns `place` relative to `folder`, or None if it is not in that folder. Both may be paths or URLs."""
    if not place or not folder:
        return None
    place, folder = (
        _core.without_secrets(each) if _core.is_url(each) else os.path.realpath(each) for each in (place, folder)
    )
    return f"{place}/".removeprefix(f"{folder}/") if f"{place}/".startswith(f"{folder}/") else None


def _open_store(url: str, timeout: float) -> Store:
    if url.startswith("file://"):
        return FolderStore(url.removeprefix("file://"), url)
    from shoal._storage.object_store import ObjectStore

    return ObjectStore(url, timeout)


def _download(url: str, folder: Path, reporter: Reporter, timeout: float, only: str = "") -> str:
    """Copies the files at `url` into `folder`, and returns that folder, which messages then call by the URL."""
    store = _open_store(url, timeout)
    if not (listing := store.listing()):
        raise NotFoundError(f"{store.name}: there is nothing at this URL.")
    wanted = {path: fingerprint for path, fingerprint in listing.items() if path.startswith(f"{only}/")}
    if wanted and not any(path.endswith(".json") for path in wanted):
        raise InputError(f"{store.name}/{only}: was not stored whole. Resume the run, which stores it again.")
    store.download_all(wanted or listing, folder)
    reporter.names[str(folder)] = store.name
    return str(folder)


def _is_checkpoint(path: str) -> bool:
    return path.startswith(_CHECKPOINTS)


def _artifacts_in(store: Store) -> dict[str, Listing]:
    """Groups the files of a run folder into its records, its model, its profile and each of its checkpoints."""
    artifacts: dict[str, Listing] = collections.defaultdict(dict)
    for path, fingerprint in store.listing().items():
        parts = path.split("/")
        if parts[0] in (_MODEL, *_OTHER_ARTIFACTS):
            artifacts[parts[0]][path] = fingerprint
        elif parts[0] == _CHECKPOINTS and len(parts) > 2 and parts[1].startswith("step-"):
            artifacts["/".join(parts[:2])][path] = fingerprint
    return dict(artifacts)


def _upload_artifact(store: Store, folder: Path, artifact: str, files: Listing, stored: dict[str, Listing]) -> None:
    """Uploads the manifests last. A file that a `stored` artifact has too is copied within the store, if it can be."""
    known = {fingerprint: path for others in stored.values() for path, fingerprint in others.items()}
    store.begin(artifact)
    for path in sorted(files, key=lambda path: (path.endswith(".json"), -path.count("/"))):
        name = path.removeprefix(artifact).lstrip("/")
        if is_page_of_other_host(path) and (folder / path).stat().st_size == 0:
            store.keep(name)
            continue
        if files[path] in known and (folder / path).stat().st_size <= store.max_copy_bytes:
            # The earlier checkpoint may have been deleted from the store. Any other fault comes again below.
            with contextlib.suppress(ShoalError):
                store.copy(known[files[path]], name)
                continue
        store.add(folder / path, name)
    store.commit()

"""The run folder of a training function."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._common.reporting import Reporter
from shoal._frontends.checkpoint import Checkpoint
from shoal._storage.sync import localize


class RunFolder:
    """Stores the history and the checkpoints of a training function's run.

    The folder is `out`, which this object locks, or a temporary one that lasts as long as any of its `Checkpoint`s.

    Args:
        options: Their `out` and `resume_from` are changed to local paths.
        origin: What to go on from, unless `options` say to resume and the folder has a checkpoint.
    """

    def __init__(
        self, options: _core.TrainOptions, origin: Checkpoint | str | os.PathLike[str] | None, reporter: Reporter
    ) -> None:
        self._keep, self._has_out = options.checkpoints.keep, bool(options.out)
        self._temporary = _core.Staged.scratch("")
        self._given = origin if isinstance(origin, Checkpoint) else None
        place = origin._stored_in() if isinstance(origin, Checkpoint) else origin
        options.resume_from = "" if place is None else as_path(place)
        self._syncer = localize(options, Path(self._temporary.path), reporter)
        self._path = os.path.abspath(options.out or os.path.join(self._temporary.path, "run"))
        with reporter.renaming_errors():
            self._lock: object = _core.RunFolder(
                options.out or self._path, options.overwrite or _core.resumes_in_place(options)
            )
            self._latest = _core.Checkpoint.find(options, _core.Context(reporter))
        self._staging = _core.Staged.scratch(self._path)
        self.staging = self._staging.path
        """The folder to which each rank copies the files of a checkpoint that it reports."""
        self.rewind()

    def rewind(self) -> None:
        """Sets the history, and the epochs that each dataset has begun, back to those of the last checkpoint."""
        notes = json.loads(self._latest.notes) if self._latest else {}
        self.history: list[dict[str, Any]] = notes.get("history", [])
        self.passes: dict[str, int] = notes.get("passes", {})
        self._encoded: list[str] = []
        """The first records of the history as JSON, so that a checkpoint need not encode them all again."""

    def start_over(self) -> None:
        """Forgets the checkpoint and the history, for a function that has not resumed from them."""
        self._latest, self._given, self.history, self._encoded = None, None, [], []

    @property
    def checkpoint(self) -> Checkpoint | None:
        return Checkpoint(self._latest.files)._keeping((self._temporary, self._given)) if self._latest else self._given

    def store(self, files: Mapping[str, str], passes: Mapping[str, int]) -> None:
        """Stores the files, given by their names, as the checkpoint of the history's last report."""
        self._encoded += map(json.dumps, self.history[len(self._encoded) :])
        notes = f'{{"history": [{", ".join(self._encoded)}], "passes": {json.dumps(passes)}}}'
        self._latest = _core.Checkpoint.save(self._path, len(self.history), files, notes, self._latest, self._keep)
        if self._syncer is not None:
            self._syncer.upload()

    def close(
        self, record: Mapping[str, Any], activity: Mapping[str, Any], traces: dict[str, str], is_complete: bool
    ) -> None:
        """Writes the record and unlocks the folder. A run that failed before it stored anything writes nothing."""
        del self._staging
        try:
            has_stored = self._latest is not None and Path(self._latest.folder).resolve().is_relative_to(
                Path(self._path).resolve()
            )
            if self._has_out and (is_complete or has_stored):
                _core.save_activity(self._path, json.dumps(activity), traces)
                self._write_record({"complete": is_complete, **record, "history": self.history})
        finally:
            del self._lock

    def _write_record(self, record: Mapping[str, Any]) -> None:
        # Later checkpoints and a model can only be left from the run that this one replaces.
        _core.remove_checkpoints_after(self._path, self._latest)
        model = Path(self._path, _core.MODEL_FOLDER)
        if (model / _core.MODEL_MANIFEST).exists():
            _core.remove_folder(str(model))
        heading = {"format": _core.RUN_FORMAT, "version": _core.FUNCTION_RUN_VERSION}
        text = json.dumps({**heading, **record}, indent=2, default=repr)
        _core.write_file(os.path.join(self._path, _core.RECORD_FILE), f"{text}\n".encode())
        if self._syncer is not None:
            self._syncer.upload()

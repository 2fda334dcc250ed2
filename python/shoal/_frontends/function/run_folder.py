"""The history and the checkpoints of a training function's run."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._common.reporting import Reporter
from shoal._frontends.checkpoint import Checkpoint
from shoal._storage.sync import localize

_RECORD_VERSION = 2


class Archive:
    """In `out`, which it locks, or in a temporary folder that lasts as long as any of its `Checkpoint`s.

    Args:
        options: They are changed.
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
        self.folder = os.path.abspath(options.out or os.path.join(self._temporary.path, "run"))
        with reporter.renaming_errors():
            self._lock: object = _core.RunFolder(
                options.out or self.folder, options.overwrite or _core.resumes_in_place(options)
            )
            self._latest = _core.Checkpoint.find(options, _core.Context(reporter))
        self._inbox = _core.Staged.scratch(self.folder)
        self.inbox = self._inbox.path
        self.rewind()

    def rewind(self) -> None:
        """To the last checkpoint."""
        notes = json.loads(self._latest.notes) if self._latest else {}
        self.history: list[dict[str, Any]] = notes.get("history", [])
        self.passes: dict[str, int] = notes.get("passes", {})
        self._encoded: list[str] = []
        """The first records of the history as JSON, so that a checkpoint need not encode them all again."""

    def start_over(self) -> None:
        self._latest, self._given, self.history, self._encoded = None, None, [], []

    @property
    def checkpoint(self) -> Checkpoint | None:
        return Checkpoint(self._latest.files)._keeping((self._temporary, self._given)) if self._latest else self._given

    def store(self, files: Mapping[str, str], passes: Mapping[str, int]) -> None:
        """As the checkpoint of the history's last report."""
        self._encoded += map(json.dumps, self.history[len(self._encoded) :])
        notes = f'{{"history": [{", ".join(self._encoded)}], "passes": {json.dumps(passes)}}}'
        self._latest = _core.Checkpoint.save(self.folder, len(self.history), files, notes, self._latest, self._keep)
        if self._syncer is not None:
            self._syncer.upload()

    def close(
        self, record: Mapping[str, Any], activity: Mapping[str, Any], traces: dict[str, str], is_complete: bool
    ) -> None:
        """A run that failed before it stored anything leaves the folder as it was."""
        del self._inbox
        try:
            has_stored = self._latest is not None and Path(self._latest.folder).resolve().is_relative_to(
                Path(self.folder).resolve()
            )
            if self._has_out and (is_complete or has_stored):
                _core.save_activity(self.folder, json.dumps(activity), traces)
                self._write_record({"complete": is_complete, **record, "history": self.history})
        finally:
            del self._lock

    def _write_record(self, record: Mapping[str, Any]) -> None:
        # These are of the run that this one replaces.
        _core.remove_checkpoints_after(self.folder, self._latest)
        if Path(self.folder, "model", "model.json").exists():
            shutil.rmtree(Path(self.folder, "model"))
        text = json.dumps({"format": "shoal-run", "version": _RECORD_VERSION, **record}, indent=2, default=repr)
        _core.write_file(os.path.join(self.folder, "run.json"), f"{text}\n".encode())
        if self._syncer is not None:
            self._syncer.upload()

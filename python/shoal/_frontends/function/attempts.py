"""One attempt at a training function after another, each from the last checkpoint."""

from __future__ import annotations

from typing import Any

from shoal._common.reporting import Reporter
from shoal._engine.callback_list import CallbackList
from shoal._frontends.function.report_handler import ReportHandler
from shoal._frontends.function.run_folder import Archive
from shoal._frontends.function.session import Start
from shoal._runtime.files import DriversFiles
from shoal._runtime.payload import Parcel
from shoal._runtime.worker_group import WorkerGroup, WorkerLostError


def see_through(
    program: Parcel,
    group: WorkerGroup,
    handler: ReportHandler,
    archive: Archive,
    callbacks: CallbackList,
    reporter: Reporter,
) -> list[Any]:
    """Returns what the function returned on each rank."""
    is_first = True
    while True:
        archive.rewind()
        checkpoint = archive.checkpoint
        if checkpoint or not is_first:
            callbacks.fire("on_resume", len(archive.history), archive.history)
        if checkpoint and is_first:
            reporter.log(f"resumed  after {len(archive.history)} reports")
        is_first = False
        files = DriversFiles.of_folder(checkpoint.path) if checkpoint else None
        try:
            group.start(program)
            handler.begin(group.size)
            values = group.call("run", Start(archive.inbox, files, len(archive.history), archive.passes))
        except WorkerLostError as loss:
            outlook = (
                "The run goes on." if archive.checkpoint else "There is no checkpoint yet, so the run starts over."
            )
            group.after_loss(loss, outlook)
            continue
        for laps in filter(None, (laps for _, laps in values)):
            handler.profile.add(laps)
        if not handler.grows:
            return [value for value, _ in values]
        group.grow()

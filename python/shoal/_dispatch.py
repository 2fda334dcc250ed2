"""Sends a job to where `environ_validate` said that training runs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal import _core, environ
from shoal._audience import Audience
from shoal._datasets import TrainingSets
from shoal._errors import InputError
from shoal._here import train_here
from shoal._job import Job, Report, Seat
from shoal._models import Model
from shoal._signals import sigterm_as_exit
from shoal._stores import downloaded

if TYPE_CHECKING:
    from shoal._remote.venue import Venue


def train(
    make_job: Callable[[TrainingSets], Job],
    options: _core.TrainOptions,
    sets: TrainingSets,
    audience: Audience,
    device: str | None = None,
) -> tuple[Model, Report]:
    """`options` are the job's, and are changed."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(sigterm_as_exit(bool(options.out)))
        stack.enter_context(audience.reporter.renaming_errors())
        if _core.is_url(options.warm_start):
            options.warm_start = stack.enter_context(downloaded(options.warm_start, audience.reporter))

        seat = Seat(cores=environ.most_cores())
        if "ray" in sys.modules:
            from shoal._ray.within import take_seat

            seat, sets = take_seat(seat, sets)
        cluster = environ.cluster()
        if seat.launch is not None or not (cluster or device) or _core.Launch.of_this_process() is not None:
            return train_here(make_job(sets), seat, audience)

        if audience.keeps_first_worker:
            raise InputError("this trainer has rank_0_in_caller only on this machine's CPUs, without Ray or use_gpu.")

        from shoal._remote.pilot import train_remotely

        options.tables.load_vectors(_core.Context(audience.reporter))
        return train_remotely(make_job, options, sets, audience, _venue(options, device))


def _venue(options: _core.TrainOptions, device: str | None) -> Venue:
    if cluster := environ.cluster():
        from shoal._ray.venue import RayVenue

        return RayVenue(cluster, options, device == "cuda")

    from shoal._remote.local import SpawnedVenue

    if device == "cuda":
        from shoal.torch._devices import check_gpus

        check_gpus(options.resources.workers)
    # One agent forks all the workers.
    return SpawnedVenue(1, environ.most_cores(), options.timeout)

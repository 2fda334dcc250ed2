"""Recognizes the schedulers that are made to advance after each step."""

from typing import Any

from torch.optim import lr_scheduler

from shoal._compat.torch import inner_schedulers

# The schedules of Transformers are `LambdaLR`s whose functions have one of these arguments bound.
_COUNTS_OF_STEPS = {"num_warmup_steps", "num_training_steps"}


def scheduler_warning(scheduler: Any, remedy: str, epochs: int | None = None) -> str | None:
    """Returns a warning if `scheduler`, which will advance once an epoch, is made for steps or holds one that is.

    Args:
        remedy: The front end's way to advance it after each step. It completes "Pass".
        epochs: The length of the run, if that is known.
    """
    if name := _made_for_steps(scheduler, epochs):
        return (
            f"{name} is made to advance after each step, but here it advances once an epoch, so the learning rate"
            f" will not follow its schedule. Pass {remedy}."
        )
    return None


def _made_for_steps(scheduler: Any, epochs: int | None) -> str | None:
    name = type(scheduler).__name__
    if isinstance(scheduler, lr_scheduler.OneCycleLR):
        # A cycle that is no longer than the run's epochs must have been counted in epochs.
        return None if epochs and scheduler.total_steps <= epochs else name
    functions = getattr(scheduler, "lr_lambdas", ())
    counts_steps = any(_COUNTS_OF_STEPS & getattr(each, "keywords", {}).keys() for each in functions)
    if counts_steps or isinstance(scheduler, lr_scheduler.CyclicLR):
        return name
    parts = (_made_for_steps(each, epochs) for each in inner_schedulers(scheduler))
    return next((f"{part} in {name}" for part in parts if part), None)

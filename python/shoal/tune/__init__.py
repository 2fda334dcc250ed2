"""Searches for a trainer's best settings."""

from shoal.tune._results import ResultGrid, TrialResult
from shoal.tune._space import choice, grid_search, loguniform, uniform
from shoal.tune._tuner import SuccessiveHalving, TuneConfig, Tuner

__all__ = [
    "ResultGrid",
    "SuccessiveHalving",
    "TrialResult",
    "TuneConfig",
    "Tuner",
    "choice",
    "grid_search",
    "loguniform",
    "uniform",
]

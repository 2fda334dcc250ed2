"""Feature definitions: what a model is told about its columns."""

from shoal._data.features import DenseFeat, SparseFeat
from shoal._data.features import Feature as Feature

__all__ = ["DenseFeat", "SparseFeat"]

"""Preprocessors, and a loader that parses data once and derives feature definitions from it."""

from shoal._data.features import DenseFeat, SparseFeat
from shoal._data.loader import DataLoader
from shoal._data.preprocessors import (
    BatchMapper,
    Chain,
    Cross,
    Hasher,
    Log,
    MinMaxScaler,
    Preprocessor,
    QuantileBuckets,
    SimpleImputer,
    StandardScaler,
    Vocabulary,
)
from shoal._data.sources import Dataset

__all__ = [
    "BatchMapper",
    "Chain",
    "Cross",
    "DataLoader",
    "Dataset",
    "DenseFeat",
    "Hasher",
    "Log",
    "MinMaxScaler",
    "Preprocessor",
    "QuantileBuckets",
    "SimpleImputer",
    "SparseFeat",
    "StandardScaler",
    "Vocabulary",
]

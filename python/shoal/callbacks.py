"""Hooks into the training loop, and the built-in printer and loggers."""

from shoal._engine.callback import Callback, Step
from shoal._engine.loggers import HistoryPrinter, JsonLogger, TensorBoardLogger

__all__ = ["Callback", "HistoryPrinter", "JsonLogger", "Step", "TensorBoardLogger"]

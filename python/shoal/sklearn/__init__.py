"""Estimators for scikit-learn, in the manner of skorch."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ModuleNotFoundError("This needs scikit-learn. Install it, or Shoal's extra named sklearn.", name="sklearn")

from shoal.sklearn._estimators import NeuralNetClassifier, NeuralNetRegressor

__all__ = ["NeuralNetClassifier", "NeuralNetRegressor"]

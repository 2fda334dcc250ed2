"""Estimators for scikit-learn, in the manner of skorch. They need scikit-learn and PyTorch."""

# ruff: noqa: E402
from shoal._common.checks import require_package

require_package("sklearn", "scikit-learn")

from shoal.sklearn._estimators import NeuralNetClassifier, NeuralNetRegressor

__all__ = ["NeuralNetClassifier", "NeuralNetRegressor"]

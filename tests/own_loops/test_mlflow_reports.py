"""MLflow's logger numbers the reports of a user's own loop."""

import pytest


def test_reports_after_a_resumption_go_on_from_the_history(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    from shoal.mlflow import MLflowLogger

    logger, steps = MLflowLogger(), []
    monkeypatch.setattr(logger, "_log", lambda record, step: steps.append(step))
    logger.on_resume(2, [{"loss": 2.0}, {"loss": 1.0}])
    logger.on_report({"loss": 0.5})
    assert steps == [3]

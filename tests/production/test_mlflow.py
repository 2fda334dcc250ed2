"""A run is logged to MLflow, whose own loaders open the model."""

from pathlib import Path

import numpy as np
import pytest

import shoal
from labelled_rows import LABELS, make_visits, trainer_for
from modules import Net, make_trainer
from shoal.model import ctr

# MLflow and SQLAlchemy warn of their own use of other packages.
pytestmark = pytest.mark.filterwarnings("ignore:::mlflow", "ignore:::sqlalchemy", "ignore:.*Any type hint")
ROWS = make_visits(50, 1).drop(columns=LABELS)


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').resolve()}")
    return mlflow


def test_a_run_is_logged_with_a_model_that_pyfunc_loads(mlflow):
    logger = shoal.mlflow.MLflowLogger("first")
    results = trainer_for(["click"], model=ctr.DeepFM, callbacks=[logger]).run()
    client = mlflow.MlflowClient()
    run = client.get_run(logger.run_id)
    assert (run.info.run_name, run.info.status, run.data.params["batch_size"]) == ("first", "FINISHED", "50")
    for key in ("train_loss", "valid_auc"):
        logged = [(each.step, each.value) for each in client.get_metric_history(logger.run_id, key)]
        assert logged == [(record["step"], record[key]) for record in results.history]
    uri, expected = f"runs:/{logger.run_id}/model", results.model.predict(ROWS)
    np.testing.assert_allclose(mlflow.pyfunc.load_model(uri).predict(ROWS)["prediction"], expected, 2e-5)
    np.testing.assert_array_equal(shoal.mlflow.load_model(uri).predict(ROWS), expected)

    class Failing(shoal.Callback):
        def on_epoch_end(self, record):
            raise KeyError("on purpose")

    with pytest.raises(KeyError):
        trainer_for(["click"], callbacks=[logger, Failing()], model=ctr.FNN).run()
    assert client.get_run(logger.run_id).info.status == "FAILED"
    with mlflow.start_run() as active:
        trainer_for(["click", "buy"], callbacks=[logger]).run()
        assert logger.run_id == active.info.run_id == mlflow.active_run().info.run_id


def test_a_saved_model_has_the_commands_columns(mlflow):
    model = trainer_for(["click", "kind"], ["binary", "multiclass"]).run().model
    shoal.mlflow.save_model(model, "saved")
    assert list(mlflow.pyfunc.load_model("saved").predict(ROWS)) == list(model.predict(ROWS, keep=[]))
    with pytest.raises(shoal.InputError, match="not an empty folder"):
        shoal.mlflow.save_model(model, "saved")
    with pytest.raises(shoal.InputError, match=r"shoal\.capture"):
        shoal.mlflow.save_model(make_trainer(Net).run().model, "module")

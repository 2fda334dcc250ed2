"""What users pickled with a release keeps loading, predicts as it did, and can be trained further."""

import io
import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import shoal
from modules import make_frame
from support import ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "pickles-1"
OTHERS = FIXTURE.with_name("pickles-2")
EXPECTED = pd.read_csv(FIXTURE / "predictions.csv")
ROWS = pd.read_csv(FIXTURE / "rows.csv")

# Every class and function that can be inside a pickle of release 280b5f1, by the module that the pickle names.
RELEASED_NAMES = {
    "shoal": "DivergedError InputError NotFoundError ResourceError ShoalError ShoalWarning WorkerError",
    "shoal._core": "DimensionKind EncodedSource ModuleInputs Stage",
    "shoal._data_config": "DataConfig DatasetConfig",
    "shoal._dummy": "DummyTrainer",
    "shoal._failures": "_blend",
    "shoal._function.trainers": "DataParallelTrainer Result TorchTrainer",
    "shoal._loading": "load",
    "shoal._models": "BuiltinModel Model _from_files",
    "shoal._own_checkpoints": "Checkpoint",
    "shoal._predictor": "BatchPredictor",
    "shoal._preprocessors": "BatchMapper Chain Cross Hasher Log MinMaxScaler Preprocessor QuantileBuckets SimpleImputer"
    " StandardScaler Vocabulary",
    "shoal._scaling": "ScalingConfig",
    "shoal._sources": "Dataset",
    "shoal._stepping.operator": "TrainingOperator",
    "shoal._stepping.trainer": "StepTrainer",
    "shoal._worker": "TrainContext",
    "shoal.callbacks": "Callback HistoryPrinter JsonLogger Step TensorBoardLogger",
    "shoal.data": "_RangeTensor",
    "shoal.heterogeneous": "Arch HeterogeneousStrategy PSStrategy UpdateStrategy",
    "shoal.inputs": "DenseFeat SparseFeat",
    "shoal.model.ctr": "DCNv2 DLRM DeepFM FM FNN LR PNN WideAndDeep",
    "shoal.optimizer": "FTRL LossFnStack OptimizerStack RowWiseAdagrad",
    "shoal.preprocessing": "DataLoader",
    "shoal.sklearn._builtin": "FittedBuiltin",
    "shoal.sklearn._estimators": "NeuralNetClassifier NeuralNetRegressor",
    "shoal.sklearn._history": "History",
    "shoal.sklearn._module": "FittedModule",
    "shoal.sklearn._network": "Network",
    "shoal.torch._embedding": "Embedding EmbeddingBag",
    "shoal.torch._feed": "Feed",
    "shoal.torch._model": "ModuleModel",
    "shoal.torch._networks": "DCNv2 DLRM DeepFM FM FNN LR PNN WideAndDeep _NormalizedLinear",
    "shoal.torch._optimizers": "Stacked",
    "shoal.torch._twins": "FixedTable SplitTable",
    "shoal.trainer": "NeuralNetTrainer Results",
    "shoal.tune._space": "Domain",
    "shoal.tune._tuner": "SuccessiveHalving TuneConfig",
}

# scikit-learn warns of any pickle that another version of itself wrote.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(name):
    return pickle.loads((FIXTURE / f"{name}.pickle").read_bytes())


def inputs_of(name):
    if name.endswith("model"):
        return ROWS
    return ROWS.drop(columns="label") if name.startswith("builtin") else ROWS[["price", "age"]].astype("float32") / 50


def predictions_of(stored, name):
    inputs = inputs_of(name)
    return stored.predict_proba(inputs)[:, 1] if name.endswith("classifier") else stored.predict(inputs).ravel()


@pytest.mark.parametrize("name", EXPECTED.columns)
def test_a_released_pickle_predicts_as_it_did_and_can_be_pickled_again(name):
    for stored in (load(name), pickle.loads(pickle.dumps(load(name)))):
        np.testing.assert_allclose(predictions_of(stored, name), EXPECTED[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in EXPECTED.columns if not name.endswith("model")])
def test_a_released_estimator_is_cloned_and_trained_further(name):
    estimator = load(name)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()
    labels = ROWS["label"] if name.endswith("classifier") else ROWS["label"] * 5.0
    estimator.partial_fit(inputs_of(name), labels)
    assert len(estimator.history) == 6
    assert not np.allclose(predictions_of(estimator, name), EXPECTED[name])


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_every_name_that_a_released_pickle_can_hold_is_found(module):
    for name in RELEASED_NAMES[module].split():
        assert callable(pickle.Unpickler(io.BytesIO()).find_class(module, name))


def test_a_module_that_never_existed_is_still_not_found():
    with pytest.raises(ModuleNotFoundError):
        pickle.Unpickler(io.BytesIO()).find_class("shoal._function.absent", "Result")


@pytest.fixture
def released():
    return pickle.loads((OTHERS / "objects.pickle").read_bytes())


def attributes_in(value, seen):
    """Yields the class and the name of each attribute of each of Shoal's objects that the value holds."""
    if id(value) in seen or isinstance(value, type):
        return
    seen[id(value)] = value
    attributes = getattr(value, "__dict__", {})
    if type(value).__module__.startswith("shoal"):
        yield from ((type(value), name) for name in attributes)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    for each in (*attributes.values(), *items):
        yield from attributes_in(each, seen)


def test_released_objects_have_the_attributes_that_todays_have(released):
    todays = pickle.loads(pickle.dumps(runpy.run_path(OTHERS / "make.py")["make_objects"]()))
    added = set(attributes_in(todays, {})) - set(attributes_in(released, {}))
    # An attribute that is new needs a default in its class.
    assert [(kind, name) for kind, name in added if not hasattr(kind, name)] == []


def test_released_results_twins_tables_and_datasets_can_be_used(released):
    frame, model = make_frame(60), released["results"].model
    with torch.no_grad():
        twins = released["twin"](**model.to_tensors(frame)).ravel()
    np.testing.assert_allclose(twins, model.to_torch()(**model.to_tensors(frame)).detach().ravel(), atol=1e-6)
    assert released["tables"].state_dict()["0.ids"].tolist() == [3, 5]
    assert released["result"].metrics["loss"] == 1.0
    assert isinstance(released["failure"], KeyError)
    assert released["failure"].rank == 0
    assert len(released["estimator"].partial_fit(frame, "label").history) == 2
    trainer = shoal.NeuralNetTrainer(shoal.model.ctr.FM(), None, released["datasets"], epochs=1)
    assert len(trainer.run().history) == 1

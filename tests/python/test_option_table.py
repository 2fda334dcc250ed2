"""Each option of the engine's table reaches the command, Python and a pickle."""

import inspect
import pickle

import pytest

import shoal
from shoal import _core
from shoal._common.options import OPTIONS, Owner, argument_names, changed_arguments, options_from
from shoal.model import ctr
from support import command


def test_every_flag_is_in_the_help_of_train_with_its_text():
    shown = " ".join(command("train", "--help").stdout.split())
    for option in _core.option_table():
        assert not option.flag or " ".join(f"{option.flag} {option.value_name} {option.help}".split()) in shown


def test_no_two_options_have_the_same_python_name():
    assert len(OPTIONS) == sum(option.owner is not Owner.NONE for option in _core.option_table())


def test_the_trainer_has_each_of_its_options_in_its_signature_and_its_docstring():
    for name in argument_names(Owner.TRAINER):
        assert name in inspect.signature(shoal.NeuralNetTrainer).parameters
        assert name in shoal.NeuralNetTrainer.__doc__


@pytest.mark.parametrize("name", ctr.__all__)
def test_a_model_takes_exactly_the_options_that_apply_to_it(name):
    kind = getattr(ctr, name)
    applying = {each for each in argument_names(Owner.MODEL) if kind._name in OPTIONS[each].models}
    assert applying == set(inspect.signature(kind).parameters) & set(argument_names(Owner.MODEL))


def test_models_print_their_arguments_in_the_order_that_stored_searches_compare():
    start = "dense_feature_defs=None, sparse_feature_defs=None, task='binary', pooling='mean'"
    assert repr(ctr.FM()) == f"FM({start}, embedding_dim=None, l2_reg_linear=0.0, l2_reg_embedding=0.0, seed=0)"
    assert repr(ctr.WideAndDeep()) == (
        f"WideAndDeep({start}, dnn_hidden_units=(256, 128), dnn_dropout=0.0, seed=0, embedding_dim=None,"
        " dnn_activation='relu', dnn_use_bn=False, l2_reg_embedding=0.0, l2_reg_dnn=0.0, wide='linear',"
        " l2_reg_linear=0.0)"
    )


def test_a_subclass_cannot_pass_on_an_option_that_its_trainer_lacks():
    class Trainer(shoal.DataParallelTrainer):
        def __init__(self, **keywords):
            super().__init__(print, **keywords)

    with pytest.raises(TypeError, match="clip_norm"):
        Trainer(clip_norm=1)


def test_options_of_every_kind_survive_a_pickle():
    arguments = {
        **{"epochs": 3, "shuffle": False, "header": False, "clip_norm": 0.5, "separator": ";", "out": "run"},
        **{"precision": "bf16", "on_bad_rows": "skip", "freeze": ["wide"], "dnn_hidden_units": (4, 2), "warmup": 7},
    }
    options = options_from({**arguments, "num_workers": (1, 2), "vectors": {"item": "items.csv"}})
    options.wide_optimizer = _core.OptimizerOptions.named("optimizer", "ftrl")
    restored = pickle.loads(pickle.dumps(options))
    assert changed_arguments(restored, arguments) == arguments
    assert (restored.recovery.min_workers, restored.resources.workers) == (1, 2)
    assert (restored.tables.vectors, restored.wide_optimizer.name) == ([("item", "items.csv", [], b"")], "ftrl")


def test_the_help_of_two_tower_has_its_own_defaults_once():
    lines = [line.strip() for line in shoal.model.ctr.TwoTower.__doc__.splitlines()]
    assert [line for line in lines if line.startswith(("embedding_dim", "knots", "statistics"))] == [
        "embedding_dim: The size of the vectors. By default, 64.",
        "knots, statistics: They do not apply to retrieval.",
    ]

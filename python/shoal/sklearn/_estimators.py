"""The estimators: their parameters, and scikit-learn's conventions for X and y."""

from __future__ import annotations

import copy
import inspect
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._engine.ctr import Builtin
from shoal._frontends.adapter_choice import builtin_model, check_compile
from shoal.sklearn._arrays import (
    Array,
    checked_weights,
    fixed_split,
    has_several_inputs,
    inputs_of,
    is_frame,
    read_into_memory,
    split_off_targets,
)
from shoal.sklearn._builtin import FittedBuiltin
from shoal.sklearn._callbacks import make_callbacks
from shoal.sklearn._classes import columns_of, encode_classes
from shoal.sklearn._history import History
from shoal.sklearn._plan import Fitted, Plan

_Self = TypeVar("_Self", bound="_NeuralNet")
_PREFIXES = ("module", "criterion", "optimizer", "callbacks")
_SKORCH_ADVICE = {
    "device": "For GPUs, pass use_gpu=True.",
    "iterator_train__shuffle": "Pass shuffle, which is True by default.",
    **dict.fromkeys(("iterator_train", "iterator_valid", "dataset"), "Shoal makes the batches itself."),
}


class _NeuralNet(BaseEstimator):  # type: ignore[misc]
    """The base of Shoal's scikit-learn estimators, which train a built-in model or a PyTorch module on workers.

    Args:
        module: A built-in model or an `nn.Module`: its class, or an instance, which is copied. A class gets
            `n_features` and `n_outputs` if it has such arguments.
        criterion: A loss or its class. By default, the one that suits the module's output.
        optimizer: A PyTorch class or a name. By default, Adam.
        lr: By default, the optimizer's own.
        max_epochs: The epochs of each call of `fit` or `partial_fit`.
        batch_size: Rows in a step, over all workers together.
        train_split: The share of the rows that is held out, or None. They are the same in every epoch and call.
        callbacks: Shoal's and skorch's, each alone or as a pair with a name.
        warm_start: Whether `fit` goes on from the last.
        random_state: For the split, the order of the rows and the first weights.
        dataset_options: The roles of columns, for a built-in model.
        compile: True captures a module, so that the engine trains it. "auto" does so if the engine can.
        num_workers, shuffle, use_gpu, out, overwrite, timeout, rank_0_in_caller, verbose: As for `NeuralNetTrainer`.
        arguments: `module__x`, `criterion__x`, `optimizer__x` and `callbacks__name__x` give that object its `x`.
    """

    # If `fit` named `sample_weight`, scikit-learn's checks would expect weights to equal repeated rows to 1e-7, which
    # shuffled batches never do. These lines make the argument known to its routing of metadata instead.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"sample_weight": None}
    __metadata_request__partial_fit: ClassVar[dict[str, Any]] = {"sample_weight": None}

    compile: bool | str = False
    """The estimators that earlier releases pickled have no value of their own."""

    def __init__(
        self,
        module: Any,
        criterion: Any = None,
        optimizer: Any = None,
        lr: float | None = None,
        max_epochs: int = 10,
        batch_size: int = 128,
        *,
        train_split: float | None = 0.2,
        callbacks: Any = None,
        num_workers: int | tuple[int, int] = 1,
        warm_start: bool = False,
        shuffle: bool = True,
        random_state: Any = 0,
        dataset_options: Mapping[str, Any] | None = None,
        compile: bool | str = False,
        use_gpu: bool = False,
        out: Any = None,
        overwrite: bool = False,
        timeout: float | None = None,
        rank_0_in_caller: bool = False,
        verbose: bool = True,
        **arguments: Any,
    ) -> None:
        self.module, self.criterion, self.optimizer, self.lr = module, criterion, optimizer, lr
        self.max_epochs, self.batch_size, self.train_split = max_epochs, batch_size, train_split
        self.callbacks, self.num_workers, self.warm_start, self.shuffle = callbacks, num_workers, warm_start, shuffle
        self.random_state, self.dataset_options, self.use_gpu = random_state, dataset_options, use_gpu
        self.out, self.overwrite, self.timeout = out, overwrite, timeout
        self.rank_0_in_caller, self.verbose, self.compile = rank_0_in_caller, verbose, compile
        self.__dict__.update(arguments)
        self._others = list(arguments)
        """The names of the parameters that `__init__` does not list, such as `module__x`."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(False), **{name: getattr(self, name) for name in self._others}}

    def set_params(self: _Self, **params: Any) -> _Self:
        """Sets parameters for the next call of `fit` or `partial_fit`. Only `fit` makes the module anew."""
        self._others = [*self._others, *params.keys() - self.get_params().keys()]
        self.__dict__.update(params)
        return self

    def fit(self: _Self, X: Any, y: Any, checkpoint: Any = None, classes: Any = None, **fit_params: Any) -> _Self:
        """Trains a new model or, with `warm_start`, the last one.

        Args:
            X: An array, a frame or a Ray Dataset, or a list or dict of them for a `forward` with several inputs.
            y: The targets, or the name of their column, or a list of such names.
            checkpoint: A run folder or one of its checkpoints, from which the same call goes on to `max_epochs`.
            classes: All of a classifier's, if some may not occur in y. If y has several columns, a list for each.
            fit_params: Only `sample_weight`, with a number for each row by which its loss is multiplied.
        """
        continues = self.warm_start and self.__sklearn_is_fitted__()
        return self._train(X, y, continues, self.warm_start, checkpoint, classes, fit_params)

    def partial_fit(self: _Self, X: Any, y: Any, classes: Any = None, **fit_params: Any) -> _Self:
        """Trains the present model, if there is one, for `max_epochs` more epochs."""
        return self._train(X, y, self.__sklearn_is_fitted__(), True, None, classes, fit_params)

    @property
    def history(self) -> History:
        """A dict for each epoch, with `train_loss` and `valid_loss`. `history[-1, "valid_loss"]` works too."""
        return self.history_

    @property
    def module_(self) -> Any:
        """The trained module, or a built-in model's twin."""
        return self._fitted.module

    @property
    def model_(self) -> Any:
        """The trained built-in model or captured module, as a `shoal.Model`."""
        if (model := getattr(self._fitted, "model", None)) is None:
            raise AttributeError("model_ is for what the engine has trained. A module that PyTorch trained is module_.")
        return model

    @property
    def auto_choice_(self) -> dict[str, Any] | None:
        """What `Auto` chose, as in a trainer's `Results`, or None."""
        return self._fitted.auto_choice

    def __dir__(self) -> list[str]:
        # Whoever lists the attributes may read them all, and these are made on demand.
        return [name for name in super().__dir__() if name not in ("module_", "model_")]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = self._is_builtin
        return tags

    @property
    def _is_builtin(self) -> bool:
        return isinstance(self.module, Builtin) or (isinstance(self.module, type) and issubclass(self.module, Builtin))

    @property
    def _reading(self) -> Mapping[str, Any] | None:
        return (self.dataset_options or {}) if self._is_builtin else None

    def _encode(self, y: Any, continues: bool, classes: Any) -> tuple[Array, list[Array]]:
        """Returns the targets for the model, and a classifier's classes for each of their columns."""
        raise NotImplementedError

    def _arguments_for(self, prefix: str) -> dict[str, Any]:
        start = f"{prefix}__"
        return {name.removeprefix(start): value for name, value in vars(self).items() if name.startswith(start)}

    def _train(
        self: _Self,
        X: Any,
        y: Any,
        continues: bool,
        may_continue: bool,
        checkpoint: Any,
        classes: Any,
        fit_params: Mapping[str, Any],
    ) -> _Self:
        self._check_params()
        check_names(fit_params, ["sample_weight"], "argument")
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X, y = split_off_targets(X, y, self._reading)
        if not continues:
            self.__dict__.pop("history_", None)
        X = self._checked(X, reset=not continues)
        targets, known = self._encode(y, continues, classes)
        rows = len(inputs_of(X)[0][1])
        if rows != len(targets):
            raise InputError(f"X has {rows} rows, but y has {len(targets)}.")
        if not continues:
            is_number = isinstance(self.random_state, numbers.Integral)
            self._seed = int(self.random_state if is_number else check_random_state(self.random_state).randint(2**31))
        criterion = self._make_criterion()
        class_counts = list(map(len, known))
        fitted = self._fitted if continues else self._make_model(X, targets, class_counts, criterion)
        own, from_skorch = make_callbacks(self.callbacks, self._arguments_for("callbacks"))
        train_rows, valid_rows = fixed_split(targets, self.train_split or 0, self._seed, by_class=len(known) == 1)
        weights = fit_params.get("sample_weight")
        plan = Plan(
            X=X,
            targets=targets,
            train_rows=train_rows,
            valid_rows=valid_rows,
            epochs=int(self.max_epochs),
            batch_size=int(self.batch_size),
            shuffle=bool(self.shuffle),
            seed=self._seed,
            criterion=criterion,
            optimizer=self.optimizer,
            optimizer_args={**({} if self.lr is None else {"lr": self.lr}), **self._arguments_for("optimizer")},
            callbacks=own,
            skorch_callbacks=from_skorch,
            history=list(self.history) if continues else [],
            may_continue=may_continue,
            checkpoint=checkpoint,
            num_workers=self.num_workers,
            use_gpu=self.use_gpu,
            options={
                "out": self.out,
                "overwrite": self.overwrite or (continues and bool(self.out)),
                **{name: getattr(self, name) for name in ("timeout", "rank_0_in_caller", "verbose")},
            },
            weights=None if weights is None else checked_weights(weights, train_rows, valid_rows),
            class_counts=class_counts,
            compile=self.compile,
        )
        history = History(fitted.train(plan))
        self._fitted: Fitted = fitted
        self.history_, self.callbacks_ = history, from_skorch
        if known:
            self.classes_: Any = known if len(known) > 1 else known[0]
        return self

    def _check_params(self) -> None:
        check_compile(self.compile)
        for name in self._others:
            if instead := _SKORCH_ADVICE.get(name) or _SKORCH_ADVICE.get(name.partition("__")[0]):
                raise InputError(f"there is no parameter {name!r}, which is skorch's. {instead}")
            rest = name.partition("__")[2]
            known = [f"{each}__{rest}" for each in _PREFIXES] if rest else super().get_params(False)
            check_names([name], known, "parameter")
        for name in ("max_epochs", "batch_size"):
            if not isinstance(value := getattr(self, name), numbers.Integral) or int(value) < 1:
                raise InputError(f"{name} must be a whole number, at least 1, but is {value!r}.")
        if self.train_split and not (isinstance(self.train_split, numbers.Real) and 0 < self.train_split < 1):
            raise InputError(f"train_split must be a share between 0 and 1, or None, but is {self.train_split!r}.")

    def _checked(self, X: Any, reset: bool) -> Any:
        """Validates `X` as scikit-learn does. With `reset`, it also records the number and names of the features."""
        if has_several_inputs(X):
            for name in ("n_features_in_", "feature_names_in_") if reset else ():
                self.__dict__.pop(name, None)
            return X
        if is_frame(X):
            if len(X) == 0:
                raise InputError("X: the data is empty: it has no rows.")
            return validate_data(self, X, reset=reset, skip_check_array=True)
        lenient = {"dtype": None, "ensure_all_finite": "allow-nan"} if self._is_builtin else {"allow_nd": True}
        return validate_data(self, X, reset=reset, **lenient)

    def _predict(self, X: Any) -> Any:
        check_is_fitted(self)
        X = read_into_memory(X, self._reading)
        if isinstance(self._fitted, FittedBuiltin) and self._fitted.has_only_features(X):
            return self._fitted.predict(X)
        return self._fitted.predict(self._checked(X, reset=False))

    def _make_model(self, X: Any, targets: Array, class_counts: list[int], criterion: Any) -> Fitted:
        """Makes an untrained model for this data. A regression has no `class_counts`."""
        arguments = self._arguments_for("module")
        if (builtin := builtin_model(self.module, arguments)) is not None:
            return FittedBuiltin(builtin, class_counts, self.dataset_options or {})
        if self.dataset_options:
            raise InputError("dataset_options are for a built-in model. A module gets X as it is.")

        import torch

        from shoal.sklearn._captured import FittedCapture
        from shoal.torch._engine.model import build_module

        classes = max(class_counts, default=0)
        module = type(self.module) if isinstance(self.module, torch.nn.Module) and arguments else self.module
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._seed)
            if isinstance(module, torch.nn.Module):
                module = copy.deepcopy(module)
            elif callable(module):
                sizes = {"n_features": getattr(self, "n_features_in_", None), "n_outputs": classes or targets[0].size}
                wanted = inspect.signature(module).parameters
                arguments = {**{name: size for name, size in sizes.items() if size and name in wanted}, **arguments}
            return FittedCapture(build_module(module, arguments), classes, X, targets, criterion)

    def _make_criterion(self) -> Any:
        arguments = self._arguments_for("criterion")
        if isinstance(self.criterion, type):
            return self.criterion(**arguments)
        if arguments or not (self.criterion is None or callable(self.criterion)):
            raise InputError(f"criterion must be a loss, or its class to take criterion__x, but is {self.criterion!r}.")
        return copy.deepcopy(self.criterion)


_ARGUMENTS_DOC = (_NeuralNet.__doc__ or "").partition("\n")[2]


class NeuralNetClassifier(ClassifierMixin, _NeuralNet):  # type: ignore[misc]
    """A scikit-learn classifier that trains a built-in model or a PyTorch module on one worker or several.

    The module gives a logit or a probability for each class, or just one for the second of two classes. A built-in
    model also takes a y of several columns.
    """

    __doc__ += _ARGUMENTS_DOC

    def predict_proba(self, X: Any) -> Any:
        """Returns the probabilities as `[rows, classes]`, or a list of those if y had several columns."""
        return self._predict(X)

    def predict(self, X: Any) -> Any:
        """Returns each row's likeliest class, with a column for each of y's."""
        probabilities = self._predict(X)
        if not isinstance(probabilities, list):
            return self.classes_[probabilities.argmax(1)]
        columns = [known[each.argmax(1)] for known, each in zip(self.classes_, probabilities, strict=True)]
        are_alike = len({each.dtype.kind for each in columns}) == 1
        return np.stack(columns if are_alike else [each.astype(object) for each in columns], 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = self._is_builtin
        return tags

    def _encode(self, y: Any, continues: bool, classes: Any) -> tuple[Array, list[Array]]:
        return encode_classes(columns_of(y, self._is_builtin), classes, self.classes_ if continues else None)


class NeuralNetRegressor(RegressorMixin, _NeuralNet):  # type: ignore[misc]
    """A scikit-learn regressor that trains a built-in model or a PyTorch module on one worker or several.

    The module gives as many values for a row as y has.
    """

    __doc__ += _ARGUMENTS_DOC

    def predict(self, X: Any) -> Array:
        """Returns the predicted values, in the shape of y."""
        return np.asarray(self._predict(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode(self, y: Any, continues: bool, classes: Any) -> tuple[Array, list[Array]]:
        y = check_array(y, dtype=np.float64, ensure_2d=False, allow_nd=not self._is_builtin, input_name="y")
        return column_or_1d(y, warn=True) if self._is_builtin and y[0].size == 1 else y, []

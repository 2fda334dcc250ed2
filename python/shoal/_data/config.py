"""What a trainer does with each of its named datasets."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError

TRAIN, VALID, OTHERS = "train", "valid", "*"


@dataclass(frozen=True)
class DatasetConfig:
    """The rules for one dataset. A field that is None keeps the trainer's default.

    Args:
        fit: Whether the preprocessor is fitted on it. Only "train" can be.
        split: Whether the workers each get a part of it, and not the whole.
        transform: Whether the preprocessor is applied to it.
        streaming: Whether it is kept out of memory. The training and validation rows share the rule of "train".
        shuffle: Whether each epoch has its rows in a new order.
    """

    fit: bool | None = None
    split: bool | None = None
    transform: bool | None = None
    streaming: bool | None = None
    shuffle: bool | None = None

    def __post_init__(self) -> None:
        for name, value in self._given().items():
            if not isinstance(value, bool):
                raise InputError(f"a DatasetConfig's {name} must be True, False or None, but is {value!r}.")

    def _given(self) -> dict[str, bool]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class DataConfig:
    """A short way to say which datasets are split among the workers: "all" or some names, or all but some."""

    datasets_to_split: str | Iterable[str] | None = None
    datasets_no_split: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.datasets_to_split is not None and self.datasets_no_split is not None:
            raise InputError("give DataConfig datasets_to_split or datasets_no_split, but not both.")

    def _for(self, names: Collection[str]) -> dict[str, DatasetConfig]:
        is_listed_split = self.datasets_no_split is None
        given = self.datasets_to_split if is_listed_split else self.datasets_no_split
        if given is None:
            return {}
        listed = list(names) if given == "all" else as_list(given)
        check_names(listed, names, "dataset named")
        return {name: DatasetConfig(split=(name in listed) == is_listed_split) for name in names}


DEFAULTS = {
    TRAIN: DatasetConfig(fit=True, split=True, transform=True, streaming=False, shuffle=True),
    VALID: DatasetConfig(fit=False, split=True, transform=True, streaming=False, shuffle=False),
    OTHERS: DatasetConfig(fit=False, split=False, transform=True, streaming=False, shuffle=False),
}


def kind_of(name: str) -> str:
    return VALID if name == "validation" else name


def settle(
    names: Collection[str],
    given: Mapping[str, DatasetConfig] | DataConfig | None,
    defaults: Mapping[str, DatasetConfig],
    locked: Mapping[str, Collection[str]],
    trainer: str,
) -> dict[str, DatasetConfig]:
    """Each dataset's rules, whole. "*" stands for the datasets that have no rules under their own name."""
    given = given._for(names) if isinstance(given, DataConfig) else {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(each, DatasetConfig) for each in given.values()):
        raise InputError(f"dataset_config must be a DataConfig, or a DatasetConfig for each name, but is {given!r}.")
    given = {kind_of(name): each for name, each in given.items()}
    check_names(given, [*map(kind_of, names), OTHERS], "dataset named")
    settled = {}
    for name in names:
        key = kind_of(name)
        usual = DEFAULTS.get(key, DEFAULTS[OTHERS])
        declared = defaults.get(key) or (usual if key in DEFAULTS else defaults.get(OTHERS, usual))
        default = dataclasses.replace(usual, **declared._given())
        own = given.get(key) or (DatasetConfig() if key in DEFAULTS else given.get(OTHERS, DatasetConfig()))
        for field, value in own._given().items():
            if value != getattr(default, field) and field in locked.get(
                key, () if key in DEFAULTS else locked.get(OTHERS, ())
            ):
                raise InputError(f"{trainer} needs {field}={not value} for the dataset {name!r}.")
        settled[name] = dataclasses.replace(default, **own._given())
        if settled[name].fit and key != TRAIN:
            raise InputError(f'the dataset {name!r} cannot have fit=True: only "train" is fitted on.')
    return settled


class HasDatasets:
    """A trainer that declares rules for its datasets. A subclass may declare its own."""

    default_dataset_config: Mapping[str, DatasetConfig] = DEFAULTS
    """By name, or "*" for the others. A field that is None has Shoal's usual value."""
    locked_dataset_config: Mapping[str, Collection[str]] = {}
    """The fields that users cannot change, in the same way."""

    _dataset_config: dict[str, DatasetConfig]

    def get_dataset_config(self) -> dict[str, DatasetConfig]:
        """The rules of each dataset, with all defaults filled in."""
        return dict(self._dataset_config)

    def _settle_datasets(
        self, names: Collection[str], given: Mapping[str, DatasetConfig] | DataConfig | None, **of_train: bool
    ) -> dict[str, DatasetConfig]:
        """`of_train` are the defaults that the trainer's other arguments set."""
        defaults = dict(self.default_dataset_config)
        defaults[TRAIN] = dataclasses.replace(defaults.get(TRAIN, DatasetConfig()), **of_train)
        self._dataset_config = settle(names, given, defaults, self.locked_dataset_config, type(self).__name__)
        return self._dataset_config

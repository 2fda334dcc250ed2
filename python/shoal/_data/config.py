"""What a trainer does with each of its named datasets."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError

TRAIN, VALID, OTHERS = "train", "valid", "*"

T = TypeVar("T")


@dataclass(frozen=True)
class DatasetConfig:
    """Says how a trainer treats one of its datasets. A field that is None keeps the trainer's default.

    Args:
        fit: Whether the preprocessor is fitted on the dataset. Only "train" can be.
        split: Whether each worker gets a part of the dataset, and not the whole.
        transform: Whether the preprocessor is applied to the dataset.
        streaming: Whether the rows are kept out of memory. The validation set follows "train" in this.
        shuffle: Whether each epoch has the rows in a new order.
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
    """A short way to say which datasets are split among the workers. Give only one of its arguments.

    Args:
        datasets_to_split, datasets_no_split: The names of some datasets, or "all".
    """

    datasets_to_split: str | Iterable[str] | None = None
    datasets_no_split: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.datasets_to_split is not None and self.datasets_no_split is not None:
            raise InputError("give DataConfig datasets_to_split or datasets_no_split, but not both.")

    def _by_name(self, names: Collection[str]) -> dict[str, DatasetConfig]:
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


def canonical_name(name: str) -> str:
    return VALID if name == "validation" else name


def _entry_for(name: str, entries: Mapping[str, T], default: T) -> T:
    """Looks up a dataset. "*" stands for those without an entry, except the training and the validation set."""
    key = canonical_name(name)
    return entries.get(key, default if key in DEFAULTS else entries.get(OTHERS, default))


class DatasetConfigMixin:
    """Gives a trainer a `DatasetConfig` for each of its datasets, from its class's defaults and the user's choices."""

    default_dataset_config: Mapping[str, DatasetConfig] = DEFAULTS
    """The class's defaults by the dataset's name, or "*" for the others. A field that is None has Shoal's default."""
    locked_dataset_config: Mapping[str, Collection[str]] = {}
    """The fields that users cannot change, by the dataset's name or "*"."""

    _dataset_config: dict[str, DatasetConfig]

    def get_dataset_config(self) -> dict[str, DatasetConfig]:
        """Returns the config of each dataset, with all defaults filled in."""
        return dict(self._dataset_config)

    def _resolve_dataset_config(
        self, names: Collection[str], given: Mapping[str, DatasetConfig] | DataConfig | None, **of_train: bool
    ) -> dict[str, DatasetConfig]:
        """Checks and completes the user's `dataset_config`.

        Args:
            of_train: The defaults for the dataset "train" that the trainer's other arguments imply.
        """
        given = given._by_name(names) if isinstance(given, DataConfig) else {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(each, DatasetConfig) for each in given.values()):
            raise InputError(
                f"dataset_config must be a DataConfig, or a DatasetConfig for each name, but is {given!r}."
            )
        given = {canonical_name(name): each for name, each in given.items()}
        check_names(given, [*map(canonical_name, names), OTHERS], "dataset named")
        self._dataset_config = {}
        for name in names:
            defaults = _entry_for(name, DEFAULTS, DEFAULTS[OTHERS])._given()
            defaults |= _entry_for(name, self.default_dataset_config, DatasetConfig())._given()
            defaults |= of_train if name == TRAIN else {}
            chosen = _entry_for(name, given, DatasetConfig())._given()
            for field, value in chosen.items():
                if value != defaults[field] and field in _entry_for(name, self.locked_dataset_config, ()):
                    raise InputError(f"{type(self).__name__} needs {field}={not value} for the dataset {name!r}.")
            config = self._dataset_config[name] = DatasetConfig(**defaults | chosen)
            if config.fit and name != TRAIN:
                raise InputError(f'the dataset {name!r} cannot have fit=True: only "train" is fitted on.')
        return self._dataset_config

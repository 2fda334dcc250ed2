"""Divides what a module returns among its labels, and turns it into scores and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.losses import OutputKind
from shoal._engine.metrics import sigmoid
from shoal.torch._engine.libraries import ends_in_softmax, output_for_labels
from shoal.torch._nn.modules import first_output

Floats = NDArray[np.float32]


class Label(NamedTuple):
    """Describes one label and its outputs. Unlike the engine's `Head`, it can be copied and pickled."""

    name: str
    task: str
    kind: OutputKind
    places: slice
    """The label's outputs lie here among those of all labels. Only a multi-class label has several."""

    @property
    def width(self) -> int:
        return int(self.places.stop - self.places.start)


class OutputReader:
    """Reads a module's output, which may be a matrix, a list or tuple in the labels' order, or a dict by their names.

    Args:
        kinds: What the module returns for each of the schema's labels.
    """

    def __init__(self, module: nn.Module, schema: _core.Schema, kinds: Sequence[OutputKind]) -> None:
        self._module_type = type(module)
        self.labels = [
            Label(head.label, head.task, kind, slice(head.first, head.first + head.width))
            for head, kind in zip(schema.heads, kinds, strict=True)
        ]
        self._has_softmax = ends_in_softmax(module) and any(label.task == "multiclass" for label in self.labels)
        self.width = self.labels[-1].places.stop
        self.allows_any_output_shape = len(self.labels) == 1 and self.labels[0].task != "multiclass"
        """With one label and no classes, the module may return whatever its loss takes."""

    def heads(self, schema: _core.Schema) -> list[_core.Head]:
        """Returns the heads that tell the engine's metrics what the scores mean. That depends on the losses too."""
        heads = schema.heads
        for head, label in zip(heads, self.labels, strict=True):
            if label.kind != "other" and not label.task.endswith("binary"):
                head.task = "binary"
            elif label.kind == "other" and (label.task.endswith("binary") or self.allows_any_output_shape):
                head.task = "custom"
        return heads

    def for_labels(self, output: Any) -> Any:
        """Leaves out what a library's model returns besides the outputs for its labels, and undoes a softmax."""
        if self._has_softmax:
            least, pairs = (
                torch.finfo(output.dtype).tiny,
                zip(self.labels, self.by_label(output, len(output)), strict=True),
            )
            return torch.cat([own.clamp(least).log() if label.task == "multiclass" else own for label, own in pairs], 1)
        return output_for_labels(self._module_type, output, len(self.labels))

    def is_matrix(self, output: Any, rows: int) -> bool:
        """Returns whether the output, or its first item, is one tensor for all labels."""
        first = output[0] if isinstance(output, tuple | list) and output else output
        return isinstance(first, Tensor) and first.numel() == rows * self.width and (rows == 1 or len(first) == rows)

    def by_label(self, output: Any, rows: int) -> list[Tensor]:
        """Returns a tensor of the shape [rows, its outputs] for each label. Further items are not predictions."""
        if self.is_matrix(output, rows):
            matrix = (output if isinstance(output, Tensor) else output[0]).reshape(rows, -1)
            return [matrix[:, label.places] for label in self.labels]
        items: list[Any] = []
        if isinstance(output, Mapping):
            items = [output[label.name] for label in self.labels if label.name in output]
        elif isinstance(output, tuple | list):
            items = list(output[: len(self.labels)])
        if [each.numel() if isinstance(each, Tensor) else 0 for each in items] != [
            rows * label.width for label in self.labels
        ]:
            wanted = ", ".join(
                repr(label.name) + (f" with {label.width} classes" if label.width > 1 else "") for label in self.labels
            )
            raise InputError(
                f"forward returned {_described(output)} for {rows} rows. For {wanted}, it must return a matrix of the"
                f" shape ({rows}, {self.width}), or a tensor for each label in a list or in a dict by the label's name."
            )
        return [each.reshape(rows, -1) for each in items]

    def as_array(self, output: Any, rows: int) -> Floats:
        """Returns what the module predicts as an array of the shape [rows, values]."""
        output = self.for_labels(output)
        if self.allows_any_output_shape:
            output = output.get(self.labels[0].name, output) if isinstance(output, Mapping) else output
            matrix = first_output(output, rows, lambda each: each.numel() > 0 and each.numel() % rows == 0)
        else:
            matrix = torch.cat(self.by_label(output, rows), 1)
        return matrix.detach().to("cpu", torch.float32).reshape(rows, -1).numpy()

    def to_scores(self, outputs: Floats) -> Floats:
        """Returns what the engine's metrics take: logits in place of probabilities.

        An output of any shape has one score for each row, which is NaN if it has too many values.
        """
        if self.allows_any_output_shape and outputs.shape[1] > 2:
            return np.full(len(outputs), np.nan, np.float32)
        if self.allows_any_output_shape and outputs.shape[1] == 2:
            outputs = outputs[:, 1:] - outputs[:, :1]
        scores = np.array(outputs, np.float32)
        for own in (scores[:, label.places] for label in self.labels if label.kind == "probability"):
            # PyTorch's BCE bounds each logarithm at -100 in the same way.
            with np.errstate(divide="ignore", invalid="ignore"):
                own[:] = np.clip(np.log(own) - np.log1p(-own), -100, 100)
        return scores[:, 0] if self.allows_any_output_shape else scores

    def to_predictions(self, outputs: Floats, heads: Sequence[_core.Head]) -> Floats:
        """Returns probabilities and values, as a vector if a row has one."""
        if not self.allows_any_output_shape:
            return _core.to_predictions(heads, self.to_scores(outputs))
        values = outputs[:, 0] if outputs.shape[1] == 1 else outputs
        return sigmoid(values) if self.labels[0].kind == "logit" else np.ascontiguousarray(values)


def _described(output: Any) -> str:
    if isinstance(output, Mapping):
        return f"{{{', '.join(f'{name!r}: {_described(each)}' for name, each in output.items())}}}"
    if isinstance(output, tuple | list):
        return f"[{', '.join(map(_described, output))}]"
    return f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"

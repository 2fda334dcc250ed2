"""Captures a module for the rows that an `ArgumentBuilder` gives it, and makes the engine's model of it."""

from __future__ import annotations

import contextlib
import functools
import json
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._compat.torch import batch_norms_of, has_gradient_hook
from shoal._engine.losses import OutputKind
from shoal.torch._capture.lowering import Lowered, lower
from shoal.torch._capture.origins import users_line
from shoal.torch._capture.patterns import logits_of
from shoal.torch._capture.program import CaptureError, Elements, Program, View
from shoal.torch._capture.tables import FROZEN, Update
from shoal.torch._capture.tracer import Tracer
from shoal.torch._capture.values import ROWS, Value
from shoal.torch._capture.weights import describe_weights, with_weights_of
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.outputs import OutputReader
from shoal.torch._engine.sharing import probing
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.modules import class_name, first_output, named_tensors


class Capture:
    """A module with the form of its inputs and the meaning of its outputs, which is all that its graph depends on.

    Args:
        kinds: What the module returns for each label.
    """

    def __init__(self, module: nn.Module, builder: ArgumentBuilder, kinds: Sequence[OutputKind]) -> None:
        self.module, self.builder, self._kinds = module, builder, list(kinds)
        self._schema = schema = builder.inputs.schema
        self.reader = OutputReader(module, schema, kinds)
        self.tasks = [head.task.replace("custom", "regression") for head in self.reader.heads(schema)]
        """The engine's tasks. Where the module has a loss of its own, its output is the prediction."""
        self._fields = [field for field, slots in enumerate(schema.slots) for _ in range(slots)]
        """The field of each place in a row whose lists are padded."""

    def lower(
        self, seen: _core.SeenIds | None = None, penalties_of: Callable[[Capture], Mapping[str, float]] | None = None
    ) -> Lowered:
        """Traces the module and returns its graph.

        Args:
            seen: The ids that the graph will be trained on, if any.
            penalties_of: Gives, for some parameters, the factor of their squares in the loss. It is called after the
                trace, which has the better reasons for a module that cannot be captured.
        """
        self._check_module()
        indices_of = functools.cache(lambda field: seen.indices(self.builder.inputs, field) if seen else ())

        def is_trained_on(place: int, index: int) -> bool:
            field = self._fields[place]
            return seen is not None and (self._schema.slots[field] > 1 or index in indices_of(field))

        program = Program(is_trained_on)
        with trial_calls(self.module) as probe:
            tracer = Tracer(probe.train(), program)
            arguments = self._trace_inputs(tracer)
            outputs = tracer.run(lambda: self.outputs(probe, arguments, ROWS))
            if getattr(getattr(probe, "aux_loss", None), "requires_grad", False):
                raise CaptureError("it has an auxiliary loss")
        program.origin = ""
        elements = tracer.memory.read(outputs).of_one_row()[0]
        for label in self.reader.labels:
            if label.kind == "probability":
                elements[label.places] = logits_of(program, elements[label.places].copy())
            elif label.task == "multiclass" and program.source(elements[label.places], "softmax"):
                raise CaptureError("a multi-class label needs logits, and it ends in a softmax")
        learning = {name for name, each in self.module.named_parameters() if each.requires_grad}
        penalties = penalties_of(self) if penalties_of else {}

        def update_of(name: str) -> Update:
            return Update(penalties.get(name, 0)) if name in learning else FROZEN

        tables = self._schema.tables
        numberings = [tables.index(tables[field]) for field in self._fields]
        lowered = lower(program, elements, self.builder.dense_width, numberings, update_of)
        in_layers = {own.name for own, _ in lowered.parameters.values() if isinstance(own, View)}
        if tied := learning & in_layers & {part.name for row in lowered.rows for part in row.parts.values()}:
            raise CaptureError(f"{min(tied)} is both a table that ids look up and the weights of a layer")
        return lowered

    def model(self, lowered: Lowered, seen: _core.SeenIds | None) -> _core.Model:
        """Returns the engine's model with the module's weights. `seen` has any ids that it will be trained on."""
        schema, builder = self._schema, self.builder
        sharing = [[field for field, own in enumerate(schema.tables) if own == table] for table in schema.tables]
        for fields in (sharing[row.field] for row in lowered.rows):
            if not _core.are_numbered_alike(builder.inputs, fields):
                names = " and ".join(repr(schema.sparse[field]) for field in fields)
                raise CaptureError(f"{names} share a table, but each is numbered by itself")
        kinds = self._kinds if len(self._kinds) > 1 else self._kinds[0]
        description = {"class": class_name(self.module), "output": kinds, **builder.description}
        description["weights"] = describe_weights(lowered, self.module)
        places = [(self._fields[place], place - self._fields.index(self._fields[place])) for place in lowered.places]
        paddings = [builder.padding.get(name) for name in schema.sparse]
        graph = json.dumps(lowered.graph)
        blank = _core.captured_model(
            builder.inputs,
            self.tasks,
            graph,
            places,
            paddings,
            json.dumps(description),
            seen.ids_of_last_index(builder.inputs) if seen else [],
        )

        def indices_in_use(field: int) -> Elements | None:
            return np.concatenate([seen.indices(builder.inputs, each) for each in sharing[field]]) if seen else None

        return with_weights_of(self.module, blank, lowered, indices_in_use)

    def outputs(self, module: nn.Module, arguments: Mapping[str, Any], rows: int) -> Tensor:
        """Calls a copy of the module, and returns its outputs for all labels as one matrix."""
        output = self.reader.for_labels(module(**arguments))
        if not self.reader.allows_any_output_shape:
            return torch.cat(self.reader.by_label(output, rows), 1)
        output = output.get(self.reader.labels[0].name, output) if isinstance(output, Mapping) else output
        if (values := first_output(output, rows, lambda _: True)).numel() != rows:
            raise CaptureError(
                f"it gives the shape {tuple(values.shape)} for {rows} rows with one label. If those are the logits of"
                ' classes, set "task" to "multiclass" in dataset_options'
            )
        return values.reshape(rows, 1)

    def _check_module(self) -> None:
        forms = set(self.builder.description["arguments"].values())
        if self._fields and "keys" in forms:
            raise CaptureError("it takes keys, for tables that grow, in place of indices for nn.Embedding")
        if "jagged" in forms:
            raise CaptureError("it takes a KeyedJaggedTensor")
        for name, each in self.module.named_parameters():
            if each.dtype is not torch.float32 or not each.is_cpu:
                raise CaptureError(f"{name} is {each.dtype} on {each.device}, and not float32 on the CPU")
            if has_gradient_hook(each):
                raise CaptureError(f"{name} has a hook on its gradient")
        if any(getattr(each, "momentum", 0) is None for each in batch_norms_of(self.module)):
            raise CaptureError("it has a batch normalization with momentum=None")

    def _trace_inputs(self, tracer: Tracer) -> dict[str, Any]:
        """Returns arguments of zeros, in which the tracer knows each value as a column of the rows."""
        builder, program = self.builder, tracer.program
        dense = Value.in_each_row(program, program.add("dense", builder.dense_width))
        ids = Value.in_each_row(program, program.add("ids", len(self._fields)))

        def length_of(lists: Sequence[tuple[range, int]]) -> Value:
            ends = [
                (1 - ids[:, own].compare("equal", pad)) * ids.like(np.arange(1, len(own) + 1, dtype=np.float32))
                for own, pad in lists
            ]
            return Value(program, np.hstack([each.references for each in ends])).reduce("max", [1], keeps_axes=True)

        columns = np.hstack([each.references for each in (dense, ids, *map(length_of, builder.lists_with_lengths))])
        numbers = np.tile(np.arange(columns.shape[1]), (ROWS, 1))

        def trace(tensor: Tensor) -> Tensor:
            own = tensor.long().numpy()
            zeros = torch.zeros_like(tensor)
            references = np.take_along_axis(columns, own.reshape(ROWS, -1), 1).reshape(own.shape)
            tracer.memory.write(zeros, Value(program, references))
            return zeros

        batch = builder.zero_batch(ROWS)
        batch.dense, batch.indices = (
            numbers[:, : builder.dense_width].astype(np.float32),
            numbers[:, builder.dense_width :],
        )
        arguments: dict[str, Any] = map_tensors(builder.select(batch), trace)
        return arguments


@contextlib.contextmanager
def trial_calls(module: nn.Module) -> Iterator[nn.Module]:
    """Gives a copy of the module, in which calls change nothing. Any error of such a call is a `CaptureError`."""
    with probing(module) as probe:
        if probe is module:
            raise CaptureError("it cannot be copied with copy.deepcopy")
        try:
            yield probe
        except CaptureError:
            raise
        except Exception as error:
            line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise CaptureError(f"a trial call raised {type(error).__name__}: {str(error).rstrip('.')}{line}") from error


def count_indices(module: nn.Module, columns: int, call: Callable[[Any, Tensor], Any]) -> dict[int, int]:
    """Finds the columns of a matrix that a module looks up, and returns how many indices its tables have for each."""
    program, matrix = Program(lambda place, index: False), torch.zeros(ROWS, columns, dtype=torch.float64)
    with trial_calls(module) as probe:
        tracer = Tracer(probe.train(), program)
        tracer.memory.write(matrix, Value.in_each_row(program, program.add("ids", columns)))
        tracer.run(lambda: call(probe, matrix))
    counts: dict[int, int] = {}
    for each in (each for each in program.operations if each.kind == "lookup"):
        place, part = each.settings["place"], each.settings["part"]
        count = len(range(part.offset, len(named_tensors(module)[part.name]), max(part.factor, 1)))
        counts[place] = min(count, counts.get(place, count))
    return dict(sorted(counts.items()))

"""Seeded random graphs, in the JSON of a manifest. Each has every operator that its inputs allow."""

import json
import random
from typing import NamedTuple

POOLINGS = ("mean", "sum", "max")
ACTIVATIONS = ("relu", "leaky-relu", "silu", "tanh", "sigmoid")
MOST_WIDTH = 40


class Tensor(NamedTuple):
    node: int
    width: int
    list: int | None


class RandomGraph:
    """`fields` has the table of each field, and whether it is of lists. A public method adds its operator."""

    def __init__(self, seed, dense, tables, fields, outputs, dropout):
        self._rng, self._dense, self._tables, self._fields, self._dropout = (
            random.Random(seed),
            dense,
            tables,
            fields,
            dropout,
        )
        self._lists = [i for i, (_, is_list) in enumerate(fields) if is_list]
        self._wide_width = self._rng.randint(1, 2)
        self._nodes, self._tensors = [], []
        sources = ["dense", "lookup", "wide_sum", *["list_lookup"] * 2 * bool(self._lists)]
        steps = [name for name in vars(RandomGraph) if name[0] != "_" and (self._lists or "list" not in name)]
        steps += self._rng.choices(steps, k=8)
        self._rng.shuffle(steps)
        for name in sources + steps:
            getattr(self, name)()
        taken = {each for node in self._nodes for each in node["inputs"]}
        ends = [each for each in self._tensors if each.node not in taken]
        ends = [each if each.list is None else self.list_sum(each) for each in ends]
        top = self._add("activation", [self._add("concat", ends, sum(each.width for each in ends))], function="tanh")
        self._add("output_bias", [self.linear(top, outputs)], name="bias")

    def __str__(self):
        fields = [{"table": table, "is_list": is_list} for table, is_list in self._fields]
        return json.dumps({"dense": self._dense, "tables": self._tables, "fields": fields, "nodes": self._nodes})

    def dense(self):
        self._add("dense", [], self._dense)

    def lookup(self):
        fields = self._some_fields()
        width = sum(self._tables[self._fields[each][0]] for each in fields)
        self._add("lookup", [], width, fields=fields, pooling=self._rng.choice(POOLINGS))

    def wide_sum(self):
        size, pooling = self._wide_width, self._rng.choice(POOLINGS)
        self._add("wide_sum", [], size, fields=self._some_fields(), size=size, pooling=pooling)

    def list_lookup(self):
        field = self._rng.choice(self._lists)
        self._add("list_lookup", [], self._tables[self._fields[field][0]], field, field=field)

    def list_sum(self, x=None):
        x = x or self._pick(lambda each: each.list is not None)
        return self._add("list_sum", [x], x.width)

    def linear(self, x=None, outputs=None):
        x, outputs = x or self._pick(), outputs or self._rng.choice([1, 2, 6, 12, 36])
        members = {"name": f"layer{len(self._nodes)}", "has_bias": self._rng.random() < 0.7, "is_wide": False}
        return self._add("linear", [x], outputs, x.list, outputs=outputs, **members)

    def hidden_layer(self):
        """The engine and the twin both fuse these."""
        x = self.linear(self._row())
        if self._rng.random() < 0.3:
            x = self._add("batch_norm", [x], name=self._nodes[-1]["name"] + ".norm")
        self.dropout(self._add("activation", [x], function="relu"))

    def piecewise_linear(self):
        """Its positions are the scaled dense values, of which some lie beyond either end."""
        dense, size = self._tensors[0], self._rng.choice([1, 4, 5])
        members = {"name": f"knots{len(self._nodes)}", "points": self._rng.randint(2, 4), "is_wide": False}
        self._add("piecewise_linear", [dense], dense.width * size, size=size, factor=self._rng.uniform(1, 3), **members)

    def batch_norm(self):
        self._add("batch_norm", [self._row()], name=f"norm{len(self._nodes)}")

    def activation(self):
        self._add("activation", [self._pick()], function=self._rng.choice(ACTIVATIONS))

    def dropout(self, x=None):
        self._add("dropout", [x or self._row()], probability=self._dropout, stream=len(self._nodes))

    def pair_sum(self):
        x, size = self._vectors()
        self._add("pair_sum", [x], 1, size=size)

    def pair_dots(self):
        x, size = self._vectors()
        count = x.width // size
        self._add("pair_dots", [x], count * (count - 1) // 2, size=size)

    def add(self):
        self._broadcasting("add")

    def multiply(self):
        self._broadcasting("multiply")

    def scale(self):
        self._add("scale", [self._pick()], factor=self._rng.uniform(-2, 2))

    def sum(self):
        x, size = self._vectors()
        self._add("sum", [x], size, size=size)

    def softmax(self):
        x, size = self._vectors()
        self._add("softmax", [x], size=x.width // size)

    def log_sum_exp(self):
        self._add("log_sum_exp", [self._row()], 1)

    def batched_product(self):
        (a, inner), columns = self._vectors(), self._rng.randint(1, 3)
        self._add(
            "batched_product", [a, self.linear(self._row(), inner * columns)], a.width // inner * columns, inner=inner
        )

    def concat(self):
        first = self._pick()
        parts = [first, *(self._pick(lambda each: each.list == first.list) for _ in range(self._rng.randint(1, 2)))]
        self._add("concat", parts, sum(each.width for each in parts), first.list)

    def slice(self):
        x = self._pick()
        first = self._rng.randrange(x.width)
        size = self._rng.randint(1, x.width - first)
        self._add("slice", [x], size, x.list, first=first, size=size)

    def _add(self, op, inputs, width=None, of_list=None, **members):
        """Without a width, the result has the shape of the first input."""
        shape = inputs[0][1:] if width is None else (width, of_list)
        self._tensors.append(Tensor(len(self._nodes), *shape))
        self._nodes.append({"op": op, "inputs": [each.node for each in inputs], **members})
        return self._tensors[-1]

    def _pick(self, suits=lambda each: True):
        return self._rng.choice([each for each in self._tensors if each.width <= MOST_WIDTH and suits(each)])

    def _row(self):
        return self._pick(lambda each: each.list is None)

    def _vectors(self):
        """Returns a tensor, and a size that divides it into two vectors or more."""
        x = self._pick(lambda each: each.list is None and each.width > 1)
        return x, self._rng.choice([size for size in range(1, x.width) if x.width % size == 0])

    def _some_fields(self):
        fields = list(range(len(self._fields)))
        return fields if self._rng.random() < 0.5 else self._rng.sample(fields, self._rng.randint(1, len(fields)))

    def _broadcasting(self, op):
        a = self._pick()
        b = self._pick(lambda each: each.list in (None, a.list))
        self._add(op, [a, b if b.width in (1, a.width) else self.linear(b, self._rng.choice([1, a.width]))])

"""Makes the PyTorch layers that hold a graph's parameters, under the names that the graph gives them."""

import collections
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from shoal import _core
from shoal.torch._nn.operators import Node


class NormalizedLinear(nn.Linear):
    """A linear layer that is followed by batch normalization."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = self.norm(super().forward(input))
        return result


class PiecewiseLinear(nn.Module):
    """Embeds each position among knots as `factor` times the cumulative sum of its column's `slopes`, interpolated."""

    def __init__(self, columns: int, points: int, size: int, factor: float, bound: float) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.empty(columns, points, size).uniform_(-bound, bound))
        self.factor = factor

    def forward(self, positions: Tensor) -> Tensor:
        columns, points, _ = self.slopes.shape
        sums = (self.factor * self.slopes.cumsum(1)).flatten(0, 1)
        positions = positions.clamp(0, points - 1)
        below = positions.floor().clamp(max=points - 2)
        places = below.long() + points * torch.arange(columns, device=positions.device)
        lower, upper = nn.functional.embedding(places, sums), nn.functional.embedding(places + 1, sums)
        return (lower + (positions - below).unsqueeze(2) * (upper - lower)).flatten(1)


def fuse_hidden_layers(nodes: Sequence[Node], activation: str, dropout: float) -> dict[int, Node]:
    """Returns the nodes by their numbers, with those of each hidden layer as one node that has the last one's number.

    A hidden layer is a linear one, perhaps its normalization, and the model's `activation` and `dropout`. It runs as
    the submodules that a user can replace. The last in a list of layers also runs any that the user has added.
    """
    uses = collections.Counter(each for node in nodes for each in node["inputs"])
    fused = dict(enumerate(nodes))

    def follow(first: int, wanted: Sequence[Node]) -> bool:
        """Returns whether such nodes come from number `first` on, each of which alone takes the one before."""
        return len(nodes) >= first + len(wanted) and all(
            uses[number - 1] == 1 and {**members, "inputs": [number - 1]}.items() <= nodes[number].items()
            for number, members in enumerate(wanted, first)
        )

    for number, node in enumerate(nodes):
        if node["op"] != "linear" or "list" in node:
            continue
        norm: list[Node] = [{"op": "batch_norm", "name": node["name"] + ".norm"}]
        has_norm = follow(number + 1, norm)
        rest = [*norm * has_norm, {"op": "activation", "function": activation}]
        rest += [{"op": "dropout", "probability": dropout}] if dropout else []
        if follow(number + 1, rest):
            for each in range(number, number + len(rest)):
                del fused[each]
            place = _place_in_list(node["name"], nodes)
            fused[number + len(rest)] = {**node, "op": "hidden_layer", "has_norm": has_norm, **place}
    return fused


def _place_in_list(name: str, nodes: Sequence[Node]) -> dict[str, tuple[str, int, int | None]]:
    """For a layer such as "deep.1", returns the name of its list and its slice of that. The last slice has no end."""
    parent, _, own = name.rpartition(".")
    below = [node["name"] for node in nodes if node.get("name", "").startswith(f"{parent}.")]
    children = list(dict.fromkeys(each.removeprefix(f"{parent}.").partition(".")[0] for each in below))
    if not children or children != [str(i) for i in range(len(children))]:
        return {}
    return {"within": (parent, int(own), None if own == children[-1] else int(own) + 1)}


def add_layers(module: nn.Module, nodes: Mapping[int, Node], seed: int) -> None:
    """Gives the module the parameters of the nodes, whose first weights follow from `seed` alone."""
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Initializing zero-element tensors")
        torch.default_generator.manual_seed(seed)
        for node in nodes.values():
            if node["op"] in ("linear", "hidden_layer"):
                kind = NormalizedLinear if node.get("has_norm") else nn.Linear
                layer = kind(nodes[node["inputs"][0]]["width"], node["outputs"], node["has_bias"])
                if node["is_wide"]:
                    for parameter in layer.parameters():
                        nn.init.zeros_(parameter)
                _add(module, node["name"], layer)
            elif node["op"] == "piecewise_linear":
                shape = nodes[node["inputs"][0]]["width"], node["points"], node["size"]
                bound = 0.0 if node["is_wide"] else _core.INITIAL_SLOPE_BOUND
                _add(module, node["name"], PiecewiseLinear(*shape, node["factor"], bound))
            elif node["op"] == "batch_norm":
                _add(module, node["name"], nn.BatchNorm1d(node["width"]))
            elif node["op"] == "output_bias":
                _add(module, node["name"], nn.Parameter(torch.zeros(node["width"])))


def _add(module: nn.Module, name: str, value: nn.Module | nn.Parameter) -> None:
    """Adds `value` under a name such as "towers.0.1", with the containers on the way to it."""
    first, _, rest = name.partition(".")
    if not rest:
        setattr(module, first, value)
        return
    if not hasattr(module, first):
        module.add_module(first, nn.ModuleList() if rest.partition(".")[0].isdigit() else nn.Module())
    _add(getattr(module, first), rest, value)

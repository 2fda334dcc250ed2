"""Recognizes what the engine's fast operators compute, in the plain operations in which modules spell it."""

import numpy as np

from shoal.torch._capture.program import Elements, Program

_LEAST_PAIRS = 3


def sum_lines(program: Program, lines: Elements) -> Elements:
    """Returns the sum of each line of elements."""
    for pattern in (_pair_sum, _pair_dots):
        if (found := pattern(program, lines)) is not None:
            return found
    return program.add("sum", len(lines), lines)


def with_bias(program: Program, products: Elements, terms: Elements) -> Elements | None:
    """Returns the sums of the two as the results of one linear layer, if the `terms` are a bias of the `products`."""
    layer = program.source(products, "linear", bias=None)
    if layer is None or len(products) != layer.width:
        return None
    places, outputs = products - layer.start, layer.width // len(layer.operands[0])
    bias = np.zeros(outputs, np.int64)
    bias[places % outputs] = terms
    if not np.array_equal(bias[places % outputs], terms) or not (view := program.view_of(bias)):
        return None
    settings = {**layer.settings, "bias": view}
    return program.add("linear", layer.width, *layer.operands, learns=layer.learns or program.learns(bias), **settings)[
        places
    ]


def logits_of(program: Program, probabilities: Elements) -> Elements:
    """Returns what a sigmoid got if it gave the probabilities, and otherwise computes their logits."""
    if sigmoid := program.source(probabilities, "activation", function="sigmoid"):
        return sigmoid.operand_of(probabilities)
    return program.add("function", len(probabilities), probabilities, function="logit", constant=0.0)


def _pair_sum(program: Program, lines: Elements) -> Elements | None:
    """Finds a factorization machine's term: the square of the vectors' sum, less the sum of their squares."""
    terms, factor = lines[0], 2.0
    if scale := program.source(terms, "scale"):
        terms, factor = scale.operand_of(terms), factor * scale.settings["factor"]
    if len(lines) > 1 or not (difference := program.source(terms, "add")):
        return None
    vectors = _undo(program, difference.operand_of(terms, 0), "square", "sum")
    others = _undo(program, difference.operand_of(terms, 1), "negation", "sum", "square")
    if vectors is None or others is None or not np.array_equal(vectors, others):
        return None
    return program.scale(program.add("pair_sum", 1, vectors.T), factor)


def _undo(program: Program, elements: Elements, *steps: str) -> Elements | None:
    """Returns what the elements were computed from, if that was done by these steps, of which the last comes first."""
    for step in steps:
        if step == "square":
            operation = program.source(elements, "function", function="power", constant=2)
        else:
            operation = (
                program.source(elements, "scale", factor=-1) if step == "negation" else program.source(elements, step)
            )
        if operation is None:
            return None
        elements = operation.operand_of(elements)
    return elements


def _pair_dots(program: Program, lines: Elements) -> Elements | None:
    """Finds the dot products of at least half of the pairs among some vectors."""
    if len(lines) < _LEAST_PAIRS or not (product := program.source(lines, "multiply")):
        return None
    both = np.concatenate([product.operand_of(lines, 0), product.operand_of(lines, 1)])
    vectors, numbers = np.unique(both, axis=0, return_inverse=True)
    earlier, later = np.sort(numbers.reshape(2, -1), 0)
    pairs = len(vectors) * (len(vectors) - 1) // 2
    if pairs > 2 * len(lines) or (earlier == later).any():
        return None
    places: Elements = later * (later - 1) // 2 + earlier
    return program.add("pair_dots", pairs, vectors)[places]

"""Exports a built-in model, with its preprocessing and vocabulary, as an ONNX file."""

from __future__ import annotations

import os
import tempfile

from shoal import _core
from shoal._common.errors import InputError, NotFoundError, ResourceError


def write_onnx(model: _core.Model, ids: _core.KnownIds, path: str) -> None:
    """Writes the model with the given ids to `path`. The file appears only when it is whole."""
    try:
        from shoal._export.graph import Graph
    except ModuleNotFoundError:
        raise InputError("the export needs the package onnx. Install it, or Shoal's extra of that name.") from None
    from shoal._export.features import add_inputs
    from shoal._export.network import add_network

    folder, name = os.path.split(os.path.abspath(path))
    if not os.path.isdir(folder):
        raise NotFoundError(f"{path}: its folder does not exist.")
    graph = Graph()
    outputs = add_network(graph, model, *add_inputs(graph, model, ids))
    try:
        with tempfile.TemporaryDirectory(prefix=".shoal-", dir=folder) as scratch:
            graph.save(outputs, os.path.join(scratch, name))
            for each in sorted(os.listdir(scratch), reverse=True):
                os.replace(os.path.join(scratch, each), os.path.join(folder, each))
    except OSError as error:
        raise ResourceError(f"{path}: cannot be written: {error.strerror}.") from None

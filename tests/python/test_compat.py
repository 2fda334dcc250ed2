"""Private names of other libraries are used only in `shoal._compat`, which says when a version lacks one."""

import ast
import sys
import types

import pytest
import torch

import shoal
from shoal._compat import skorch as skorch_compat
from shoal._compat import torch as torch_compat
from shoal._compat.library import patch
from support import ROOT

PACKAGE = ROOT / "python" / "shoal"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
OUTSIDE_COMPAT = [(path, node) for path, tree in TREES.items() if path.parts[0] != "_compat" for node in ast.walk(tree)]
# Python documents these in spite of their underscores.
DOCUMENTED = {"_asdict", "_current_frames", "_exit", "_fields", "_getframe", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def names_defined_by(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    is_own_attribute = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    return [node.attr] if is_own_attribute else []


def attributes_used_by(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
        return [name.value for name in node.args[1:2] if isinstance(name, ast.Constant)]
    return [node.attr] if isinstance(node, ast.Attribute) else []


def imports_of(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{each.name}" for each in node.names]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        return [node.args[0].value] if isinstance(node.args[0], ast.Constant) else []
    return [each.name for each in node.names] if isinstance(node, ast.Import) else []


def test_every_private_attribute_outside_compat_is_shoals_own():
    own = {name for _, node in OUTSIDE_COMPAT for name in names_defined_by(node)} | DOCUMENTED | {"_core"}
    used = {(str(path), name) for path, node in OUTSIDE_COMPAT for name in attributes_used_by(node)}
    assert {(path, name) for path, name in used if is_private(name) and name not in own} == set()


def test_no_private_module_of_another_library_is_imported_outside_compat():
    names = {name for _, node in OUTSIDE_COMPAT for name in imports_of(node) if not name.startswith("shoal")}
    assert {name for name in names if any(map(is_private, name.split(".")))} == set()


def test_the_product_does_not_use_the_tools_of_tests():
    names = {name for tree in TREES.values() for node in ast.walk(tree) for name in imports_of(node)}
    assert {name for name in names if name.startswith("unittest")} == set()


def test_a_pytorch_that_lacks_a_private_name_is_named_with_the_tested_versions(monkeypatch):
    monkeypatch.delattr(torch.nn.modules.batchnorm, "_BatchNorm")
    monkeypatch.setattr(torch, "__version__", "9.0")
    with pytest.raises(shoal.ResourceError, match=r"torch that version 9\.0 lacks.*_BatchNorm.*tested with: 2\.4"):
        torch_compat.batch_norms_of(torch.nn.Linear(1, 1))


def test_a_ray_that_cannot_be_kept_on_loopback_is_refused_and_left_unpatched(monkeypatch):
    ray = pytest.importorskip("ray")
    from shoal._compat.ray import isolated_start

    start_api_server = ray._private.services.start_api_server
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER")
    with pytest.raises(shoal.ResourceError, match=r"private part of ray .*ENABLE_RAY_CLUSTER"):
        isolated_start()
    assert ray._private.services.start_api_server is start_api_server


def test_each_of_rays_iterators_over_a_split_counts_as_a_shard():
    pytest.importorskip("ray.data")
    from ray.data._internal.iterator import iterator_impl, push_split_iterator, stream_split_iterator

    from shoal._compat.ray import is_shard

    splits = [stream_split_iterator.StreamSplitDataIterator, push_split_iterator.PushBasedDataIterator]
    assert [is_shard(object.__new__(kind)) for kind in (*splits, iterator_impl.DataIteratorImpl)] == [True, True, False]


def test_a_skorch_that_keeps_its_modules_elsewhere_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "skorch", types.SimpleNamespace(__version__="9.0"))
    with pytest.raises(shoal.ResourceError, match=r"skorch that version 9\.0 lacks.*_modules"):
        skorch_compat.initialize_with(types.SimpleNamespace(), None, None, None)


def test_a_patch_is_undone_when_its_context_is_left():
    owner = types.SimpleNamespace(value=1)
    with patch((owner, "value", 2)):
        assert owner.value == 2
    assert owner.value == 1

"""The private parts of skorch that Shoal uses."""

from typing import Any

from shoal._compat.library import Library, patch

_SKORCH = Library("skorch", "1.4")


@_SKORCH.uses_private
def initialize_with(net: Any, module: Any, criterion: Any, optimizer: Any) -> None:
    """Gives a new `NeuralNet` existing objects, where its `initialize` would make its own."""
    # The patch stays for the net's life.
    patch((net, "_modules", ["module"]), (net, "_criteria", ["criterion"]), (net, "_optimizers", ["optimizer"]))
    vars(net).update(module_=module, criterion_=criterion, optimizer_=optimizer, initialized_=True)


@_SKORCH.uses_private
def replace_methods(net: Any, **methods: Any) -> None:
    """Replaces some methods of one `NeuralNet`, for its life."""
    patch(*((net, name, method) for name, method in methods.items()))

"""Click-through-rate models. They train in the engine, and need no PyTorch.

Pass a class to a trainer with `module_params`, or pass an instance. Pass all arguments but the feature definitions by
name. With several labels, `task` may be a list. `statistics` is a list, or text as on the command line.
`dnn_activation` may also be a class of `torch.nn`.

A model has an embedding table for each width of its embeddings. A table grows with the ids, and a row is updated only
when a batch touches it. Each model but `Auto` and `TwoTower` has a twin of the same name in `shoal.torch`.
"""

from shoal._engine.ctr import CLASSES

# The classes come from the engine's catalog. For type checkers, the build writes them into a stub beside this file.
__all__ = [kind.__name__ for kind in CLASSES.values()]
globals().update(zip(__all__, CLASSES.values(), strict=True))

"""Click-through-rate models. They train in the engine, and need no PyTorch.

Pass a class to a trainer with `module_params`, or pass an instance. A model has an embedding table for each width of
its embeddings. A table grows with the ids, and a row is updated only when a batch touches it. `Auto` chooses the
options of a `DeepFM` for the data. Each other model has a twin of the same name in `shoal.torch`.

Besides the arguments that its own help lists, each model takes these:

    dense_feature_defs, sparse_feature_defs: The columns. If neither is given, all are used. Each sparse feature's
        `embedding_dim` is the width of its embeddings, unless the model's `embedding_dim` or `column_dims` gives one.
    seed: For the first weights, the order of the rows and dropout.

`dnn_activation` may also be a class of `torch.nn`.
"""

from shoal._engine.ctr import CLASSES

# The classes come from the engine's catalog. For type checkers, the build writes them into a stub beside this file.
__all__ = [kind.__name__ for kind in CLASSES.values()]
globals().update(zip(__all__, CLASSES.values(), strict=True))

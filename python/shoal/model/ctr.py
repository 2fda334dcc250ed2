"""Click-through-rate models. They train in the engine, and need no PyTorch.

Pass a class to a trainer with `module_params`, or pass an instance. The table grows with the ids, and a row is updated
only when a batch touches it. Each model has a twin of the same name in `shoal.torch`.

Each takes those of these arguments that make sense for it:

    dense_feature_defs, sparse_feature_defs: The columns. If neither is given, all are used.
    embedding_dim: By default that of the sparse features, or 8 if there are none.
    task: "binary" or "regression".
    pooling: For a column with several ids in a row: "mean", "sum" or "max".
    dnn_hidden_units: The sizes of the hidden layers.
    dnn_activation: "relu", "leaky-relu", "silu", "tanh" or "sigmoid", or that class of `torch.nn`.
    dnn_dropout: The share of hidden units that is dropped in training.
    dnn_use_bn: Whether hidden units are normalized over the whole batch.
    l2_reg_linear, l2_reg_embedding, l2_reg_dnn: Each times the squares of that part's weights is added to the loss.
    seed: For the first weights, the order of the rows and dropout.
"""

from shoal._engine.ctr import DLRM, FM, FNN, LR, PNN, DCNv2, DeepFM, WideAndDeep

__all__ = ["DLRM", "FM", "FNN", "LR", "PNN", "DCNv2", "DeepFM", "WideAndDeep"]

# Pickles of estimators name these classes, so they carry the public path.
for _name in __all__:
    globals()[_name].__module__ = __name__

"""TorchRec's DLRM on two workers, with its tables sharded. Name a click log, or the rows are generated."""

import sys

import torch
from torchrec import EmbeddingBagCollection
from torchrec.models.dlrm import DLRM

import shoal

datasets, defs, _ = shoal.util.load_benchmark_dataset(*sys.argv[1:2], embedding_dim=8)
tables = EmbeddingBagCollection(shoal.torch.table_configs(defs["sparse"]), device=torch.device("meta"))
model = DLRM(tables, len(defs["dense"]), dense_arch_layer_sizes=[64, 8], over_arch_layer_sizes=[128, 64, 1])
trainer = shoal.NeuralNetTrainer(
    model, dataset=datasets, epochs=3, batch_size=128, loss_fn=torch.nn.BCEWithLogitsLoss(), num_workers=2
)
shoal.util.pprint_results(trainer.run())

import sys

import torch
from sklearn.metrics import roc_auc_score

import shoal
from shoal.util import load_benchmark_dataset, pprint_results

# Name a click log, such as criteo_mini.txt. Without one, the rows are generated.
(train, valid), defs, options = load_benchmark_dataset(*sys.argv[1:2])
trainer = shoal.NeuralNetTrainer(
    module=shoal.model.ctr.DeepFM,
    module_params={"dense_feature_defs": defs["dense"], "sparse_feature_defs": defs["sparse"]},
    dataset=train, dataset_options=options, shared_validation_dataset=valid,
    epochs=5, num_workers=2, loss_fn=torch.nn.BCELoss(), optimizer=torch.optim.Adam,
    metric_fns=[roc_auc_score], callbacks=["json"],
)  # fmt: skip
results = trainer.run()
pprint_results(results)

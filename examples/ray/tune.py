"""Ray Tune tries four rates on the Parquet click log that is named, with two workers in each trial."""

import sys
import tempfile

import ray
from ray import tune

import shoal


class Report(shoal.Callback):
    def on_epoch_end(self, record):
        tune.report(record)


def trial(config, rows):
    # Without environ_validate, the workers share the CPUs of the trial.
    shoal.NeuralNetTrainer(
        shoal.model.ctr.DeepFM, dataset=rows, epochs=2, optimizer_args=config, num_workers=2, callbacks=[Report()]
    ).run()


ray.init()
trainable = tune.with_resources(tune.with_parameters(trial, rows=ray.data.read_parquet(sys.argv[1])), {"cpu": 2})
with tempfile.TemporaryDirectory() as folder:
    space = {"lr": tune.grid_search([3e-4, 1e-3, 3e-3, 1e-2])}
    for result in tune.Tuner(trainable, param_space=space, run_config=tune.RunConfig(storage_path=folder)).fit():
        print(f"lr {result.config['lr']}: AUC {result.metrics['valid_auc']:.4f}")

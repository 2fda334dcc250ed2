"""Trains on the click log that is named. Only the line with environ_validate says where."""

import sys

import numpy as np

import shoal

# For a Ray on this machine, add backend="ray". For a cluster, add cluster_endpoint="ray://HEAD:10001".
shoal.environ_validate(n_cpus=2)

trainer = shoal.NeuralNetTrainer(
    shoal.model.ctr.DeepFM, dataset=sys.argv[1], optimizer="sgd", max_steps=20, num_workers=2
)
np.save("predictions.npy", trainer.run().model.predict(sys.argv[1]))

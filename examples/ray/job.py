"""For Ray's job server: ray job submit --working-dir examples/ray -- python job.py [DATA [OUT]]

Without DATA, the rows are generated. With OUT, a shared folder or a URL, a job that is submitted again goes on.
"""

import sys

import shoal

shoal.environ_validate(cluster_endpoint="auto")

data, out = [*sys.argv[1:], None, None][:2]
trainer = shoal.NeuralNetTrainer(
    shoal.model.ctr.DeepFM,
    dataset=data or shoal.util.load_benchmark_dataset()[0],
    epochs=2,
    num_workers=(2, 8),
    out=out,
    resume=out is not None,
)
shoal.util.pprint_results(trainer.run())

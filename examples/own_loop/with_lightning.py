"""PyTorch Lightning on two workers."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal
from shoal.lightning import ReportCallback, ShoalDDPStrategy, get_devices

features = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
rows = TensorDataset(features, (features.prod(1, keepdim=True) > 0).float())


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))

    def training_step(self, batch):
        loss = nn.functional.binary_cross_entropy_with_logits(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.03)


def train_func():
    trainer = lightning.Trainer(
        max_epochs=4,
        accelerator="cpu",
        devices=get_devices(),
        strategy=ShoalDDPStrategy(),
        callbacks=[ReportCallback()],
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    )
    trainer.fit(Classifier(), DataLoader(rows, 32, shuffle=True), ckpt_path=ReportCallback.last_checkpoint())


result = shoal.TorchTrainer(train_func, scaling_config={"num_workers": 2}).fit()
print(result.metrics)

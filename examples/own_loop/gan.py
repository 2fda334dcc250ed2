"""A GAN under StepTrainer: the generator learns points round (3, -1). Put a breakpoint() in either forward."""

import torch
from torch import nn
from torch.utils.data import DataLoader

import shoal


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, rows):
        return self.layer(torch.randn(rows, 2))


def model_creator(config):
    return Generator(), nn.Sequential(nn.Linear(2, 32), nn.LeakyReLU(), nn.Linear(32, 1))


def data_creator(config):
    return DataLoader(torch.randn(2048, 2) * 0.5 + torch.tensor([3, -1]), config["batch_size"], shuffle=True)


def optimizer_creator(models, config):
    return [torch.optim.Adam(model.parameters(), 0.01, betas=(0.5, 0.99)) for model in models]


class Adversaries(shoal.TrainingOperator):
    def train_batch(self, real, batch_info):
        (generator, critic), softplus = self.models, nn.functional.softplus
        fake = generator(len(real))
        critic_loss = softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()
        self.step(self.optimizers[1], critic_loss)
        generator_loss = softplus(-critic(fake)).mean()
        self.step(self.optimizers[0], generator_loss)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}

    def step(self, optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


with shoal.StepTrainer(
    model_creator,
    data_creator,
    optimizer_creator,
    training_operator_cls=Adversaries,
    config={"batch_size": 64},
    num_workers=2,
    rank_0_in_caller=True,
) as trainer:
    for _ in range(12):
        print(trainer.train())
    centre = trainer.get_model()[0](1000).mean(0)
print("centre", centre.tolist())

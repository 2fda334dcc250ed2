"""Seeded random PyTorch modules for `modules.make_rich_frame`, which together use all that can be captured."""

import random

import torch
from torch import nn
from torch.nn import functional as F

WIDTH, TAGS = 6, 7
OPTIONS = {"label_column": "label", "sparse_columns": ["user", "item_id"], "multi_columns": {"tags": 3}}

FUNCTIONS = {
    "activations": lambda x, y: F.relu(x) + F.silu(y) + x.tanh() * y.sigmoid(),
    "leaky": lambda x, y: F.leaky_relu(x) + F.leaky_relu(y, 0.3) + F.elu(x) + F.selu(y),
    "gelu": lambda x, y: F.gelu(x) - F.gelu(y, approximate="tanh"),
    "soft": lambda x, y: F.softplus(x, 2) * F.mish(y) + F.hardswish(x) + F.hardsigmoid(y) + F.relu6(x),
    "powers": lambda x, y: (x.square() + 1).sqrt() - (y**2 + 1).rsqrt() + x**3 / 5 + 2 ** y.tanh(),
    "logarithms": lambda x, y: (x.abs() + 1).log() + y.abs().log1p() - (-(x**2)).exp(),
    "waves": lambda x, y: x.sin() * y.cos() + x.erf(),
    "quotients": lambda x, y: x / (1.5 + y.sigmoid()) + 1 / (2 + x.tanh()) - (1 - y),
    "bounds": lambda x, y: x.clamp(-0.3, 0.4) + torch.maximum(x, y + 0.1) - torch.minimum(x - 0.1, y),
    "choices": lambda x, y: torch.where((x > y + 0.1) & ~(y <= 0.05), x, -y).masked_fill((x < -0.5) | (y >= 1), 0.2),
    "detached": lambda x, y: x * y.detach() + x.sign().detach() * 0.1,
    "softmaxes": lambda x, y: x.softmax(1) + y.log_softmax(-1) / 3 + x.logsumexp(1, keepdim=True) / 3,
    "reductions": lambda x, y: x.mean(1, keepdim=True) + y.amax(2, keepdim=True) - y.max(1, keepdim=True)[0] + x,
    "spreads": lambda x, y: (
        x * y.var(2, keepdim=True) + (y + torch.arange(WIDTH)).std(-1, keepdim=True) + x.amin(1, True)
    ),
    "norms": lambda x, y: (
        F.normalize(x + 1, dim=2) + F.cosine_similarity(x + 1, y - 1, 2)[..., None] + y.norm(1, 1, True) / 9
    ),
    "orders": lambda x, y: (
        x.flip(1) + y.roll(1, 2) + x[:, :, [0, 0, 5, 2, 1, 3]] + F.pad(y[:, :, 2:], (1, 1), value=0.5)
    ),
    "splits": lambda x, y: torch.stack(x.chunk(2, 2), 3).flatten(2) + torch.cat(y.unbind(1)[::-1], 1).view_as(x),
    "products": lambda x, y: (x @ y.transpose(1, 2)).tril() @ x / 3 + torch.einsum("bfd,bgd->bd", x, y)[:, None] / 9,
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, y, is_causal=True),
}


def in_place(x, y):
    result = torch.zeros(x.shape)
    result[:, 0] = y[:, 1]
    result[:, 1:] += x[:, 1:]
    result[..., 2].mul_(0.5)
    return result.relu_() + x


def machine(x, y):
    pairs = 0.5 * (x.sum(1) ** 2 - (x * x).sum(1)).sum(1)
    first, second = torch.triu_indices(x.shape[1], x.shape[1], 1)
    return y + (pairs / 9 + (x[:, first] * x[:, second]).sum(2)[:, 1])[:, None, None]


FUNCTIONS |= {"in place": in_place, "machine": machine}


class Layer(nn.Module):
    """Applies a function to some layers or parameters, and to two tensors of the shape [rows, vectors, WIDTH]."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, x, y):
        return self.function(*self.parts, x, y)


def random_parameter(*shape):
    return nn.Parameter(torch.randn(shape) * 0.3)


LAYERS = {
    "linear": lambda n: Layer(
        lambda layer, x, y: layer(x).relu() + layer(y.transpose(0, 1)).transpose(0, 1), nn.Linear(WIDTH, WIDTH)
    ),
    "across": lambda n: Layer(lambda layer, x, y: layer(x) + y, nn.Conv1d(n, n, 1)),
    "flat": lambda n: Layer(
        lambda layers, x, y: layers(x.flatten(1)).view_as(y),
        nn.Sequential(nn.Linear(n * WIDTH, 20), nn.BatchNorm1d(20, momentum=0.3), nn.ReLU(), nn.Linear(20, n * WIDTH)),
    ),
    "channels": lambda n: Layer(lambda norm, x, y: norm(x) + y, nn.BatchNorm1d(n, eps=0.1, affine=False)),
    "layer norm": lambda n: Layer(lambda norm, slope, x, y: slope(norm(x + y)), nn.LayerNorm(WIDTH, 0.1), nn.PReLU(n)),
    "by field": lambda n: Layer(
        lambda weights, x, y: torch.einsum("bfd,fde->bfe", x, weights) + y, random_parameter(n, WIDTH, WIDTH)
    ),
    "gates": lambda n: Layer(lambda gates, x, y: gates.softmax(0) * x + gates[1] * y, random_parameter(n, 1)),
    "low rank": lambda n: Layer(
        lambda a, b, x, y: x @ (a @ b) + y, random_parameter(WIDTH, 2), random_parameter(2, WIDTH)
    ),
    "frozen": lambda n: Layer(
        lambda layer, x, y: layer(x) + y @ torch.eye(WIDTH).flip(0), nn.Linear(WIDTH, WIDTH).requires_grad_(False)
    ),
    "heads": lambda n: Layer(
        lambda heads, x, y: heads(x, y, y)[0] + x, nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    ),
}
BLOCKS = [*FUNCTIONS, *LAYERS]


class RandomModule(nn.Module):
    """Has the block whose number is the seed, so that as many seeds as blocks cover them all, and three others."""

    def __init__(self, seed):
        super().__init__()
        rng = random.Random(seed)
        self.user = nn.Embedding(16, WIDTH, padding_idx=rng.choice([None, 2]))
        self.item = nn.Embedding(2 * 9, WIDTH).requires_grad_(rng.random() < 0.7)
        self.wide = nn.Embedding(16, 1)
        self.pooling = rng.choice(["sum", "mean", "max", None])
        kind = nn.EmbeddingBag if self.pooling else nn.Embedding
        self.tags = kind(
            TAGS + 1, WIDTH, padding_idx=rng.choice([0, TAGS]), **({"mode": self.pooling} if self.pooling else {})
        )
        self.numbers = nn.Linear(1, WIDTH)
        vectors = 6 if self.pooling else 8
        names = [BLOCKS[seed % len(BLOCKS)], *rng.sample(BLOCKS, 3)]
        self.blocks = nn.ModuleList(
            Layer(FUNCTIONS[each]) if each in FUNCTIONS else LAYERS[each](vectors) for each in names
        )
        self.head = nn.Linear(vectors * WIDTH, 1)
        with torch.no_grad():
            for table in (self.user, self.item, self.tags):
                table.weight.normal_(0, 0.4)

    def forward(self, dense, user, item_id, tags):
        items = self.item(item_id[:, None] * 2 + torch.arange(2))
        lists = (
            self.tags(tags)[:, None] if self.pooling else self.tags(tags) * (tags != self.tags.padding_idx)[..., None]
        )
        x = y = torch.cat([self.user(user)[:, None], items, lists, self.numbers(dense[..., None])], 1)
        y = y.roll(1, 1)
        for block in self.blocks:
            x, y = block(x, y) / 2, x
        return self.head(x.flatten(1)) + self.wide(user)

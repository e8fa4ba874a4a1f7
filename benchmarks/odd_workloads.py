"""Workloads for race.py that autoflow was not tuned on, with other layers and sizes that are no multiples of 16."""

from __future__ import annotations

from typing import Any

from workloads import Job, classifier, initial_weight, normal

__all__ = ["WORKLOADS", "initial_weight"]


def tabular(T: Any) -> Job:
    """Narrow layers with batch norm."""
    nn, layers = T.nn, []
    for a, b in ((37, 150), (150, 90), (90, 50)):
        layers += [nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.SiLU()]
    return classifier(T, nn.Sequential(*layers, nn.Linear(50, 10)), (250, 37), "adam", 1e-3)


def mobile(T: Any) -> Job:
    """Depthwise and pointwise convolutions with group norm."""
    nn, layers = T.nn, []
    for a, b, stride in ((18, 42, 2), (42, 42, 1), (42, 90, 2)):
        layers += [nn.Conv2d(a, a, 3, stride, 1, groups=a), nn.Conv2d(a, b, 1), nn.GroupNorm(3, b), nn.Hardswish()]
    model = nn.Sequential(nn.Conv2d(3, 18, 5, padding=2), *layers, nn.AvgPool2d(3), nn.Flatten(), nn.Linear(810, 10))
    return classifier(T, model, (19, 3, 37, 37), "sgd", 1e-2)


def llama(T: Any) -> Job:
    """RMS norm, attention and a gated feed-forward layer, all spelled out in small ops."""
    nn, F = T.nn, T.nn.functional
    width, heads, context, batch = 90, 3, 45, 7

    def norm(x: Any) -> Any:
        return x * T.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
            self.gate, self.up, self.down = nn.Linear(width, 250), nn.Linear(width, 250), nn.Linear(250, width)
            self.register_buffer("future", T.ones(context, context).triu(1) > 0)

        def forward(self, x: Any) -> Any:
            q, k, v = self.qkv(norm(x)).view(batch, context, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
            scores = (q @ k.transpose(-2, -1) / (width // heads) ** 0.5).masked_fill(self.future, -1e9)
            x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape))
            return x + self.down(F.silu(self.gate(norm(x))) * self.up(norm(x)))

    return Job(
        nn.Sequential(nn.Embedding(101, width), Block(), Block(), Block(), nn.Linear(width, 101)),
        lambda m, x, y: F.cross_entropy(m(x).flatten(0, 1), y.flatten()),
        lambda rng: tuple(rng.integers(0, 101, (2, batch, context))),
        "adam",
        1e-3,
    )


def forecaster(T: Any) -> Job:
    """A dilated convolution under a GRU."""
    nn = T.nn

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.filter, self.head = nn.Conv1d(7, 27, 5, dilation=2), nn.Linear(75, 3)
            self.rnn = nn.GRU(27, 75, batch_first=True)

        def forward(self, x: Any) -> Any:
            return self.head(self.rnn(self.filter(x).relu().transpose(1, 2))[1][0])

    return Job(
        Model(),
        lambda m, x, y: nn.functional.smooth_l1_loss(m(x), y),
        lambda rng: (normal(rng, 27, 7, 45), normal(rng, 27, 3)),
        "adam",
        1e-3,
    )


WORKLOADS = {f.__name__: f for f in (tabular, mobile, llama, forecaster)}

"""Workloads for race.py that autoflow was not tuned on, with other layers and sizes that are no multiples of 16."""

from __future__ import annotations

from typing import Any

from workloads import Job, classifier, initial_weight, normal, stack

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


def mixer(T: Any) -> Job:
    """Patches that are mixed along each axis in turn."""
    nn, patches, width = T.nn, 49, 70

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
            self.tokens, self.channels = (
                stack(T, [patches, 58, patches], nn.GELU),
                stack(T, [width, 210, width], nn.GELU),
            )

        def forward(self, x: Any) -> Any:
            x = x + self.tokens(self.first(x).transpose(1, 2)).transpose(1, 2)
            return x + self.channels(self.second(x))

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.cut, self.head = nn.Conv2d(3, width, 5, 5), nn.Linear(width, 10)
            self.blocks = nn.Sequential(Block(), Block(), Block())

        def forward(self, x: Any) -> Any:
            return self.head(self.blocks(self.cut(x).flatten(2).transpose(1, 2)).mean(1))

    return classifier(T, Model(), (21, 3, 35, 35), "adam", 1e-3)


def upscaler(T: Any) -> Job:
    """Densely connected convolutions, then a pixel shuffle."""
    nn = T.nn

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stem, self.last = nn.Conv2d(3, 22, 5, padding=2), nn.Conv2d(22 + 3 * 19, 12, 1)
            self.layers = nn.ModuleList(nn.Conv2d(22 + i * 19, 19, 3, padding=1) for i in range(3))

        def forward(self, x: Any) -> Any:
            x = self.stem(x)
            for layer in self.layers:
                x = T.cat([x, nn.functional.leaky_relu(layer(x), 0.2)], 1)
            return nn.functional.pixel_shuffle(self.last(x), 2)

    return Job(
        Model(),
        lambda m, x, y: nn.functional.l1_loss(m(x), y),
        lambda rng: (normal(rng, 9, 3, 27, 31), normal(rng, 9, 3, 54, 62)),
        "adam",
        1e-3,
    )


def recommender(T: Any) -> Job:
    """Embeddings of several fields, their pairwise products, and a tower."""
    nn, fields, width, rows = T.nn, 13, 22, 5003

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.table = nn.Embedding(rows, width)
            self.tower = stack(T, [fields * (width + fields), 170, 60, 1], nn.ELU)

        def forward(self, ids: Any) -> Any:
            x = self.table(ids)
            return self.tower(T.cat([x.flatten(1), T.bmm(x, x.transpose(1, 2)).flatten(1)], 1)).squeeze(1)

    return Job(
        Model(),
        lambda m, x, y: nn.functional.binary_cross_entropy_with_logits(m(x), y),
        lambda rng: (rng.integers(0, rows, (300, fields)), rng.integers(0, 2, 300).astype("float32")),
        "adam",
        1e-3,
    )


def translator(T: Any) -> Job:
    """A bidirectional encoder, and a decoder with additive attention that is stepped in Python."""
    nn, words, width, batch = T.nn, 203, 54, 23

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.head = nn.Embedding(words, 38), nn.Linear(2 * width, words)
            self.encoder = nn.GRU(38, width, batch_first=True, bidirectional=True)
            self.keys, self.query = nn.Linear(2 * width, 45), nn.Linear(2 * width, 45, bias=False)
            self.score, self.decoder = nn.Linear(45, 1, bias=False), nn.GRUCell(38 + 2 * width, 2 * width)

        def forward(self, source: Any, target: Any) -> Any:
            memory = self.encoder(self.embed(source))[0]
            keys, state, states = self.keys(memory), memory.mean(1), []
            for word in self.embed(target).unbind(1):
                weights = self.score((keys + self.query(state)[:, None]).tanh()).softmax(1)
                state = self.decoder(T.cat([word, (weights * memory).sum(1)], 1), state)
                states.append(state)
            return self.head(T.stack(states, 1))

    return Job(
        Model(),
        lambda m, x, y: nn.functional.cross_entropy(m(x, y[:, :-1]).flatten(0, 1), y[:, 1:].flatten()),
        lambda rng: (rng.integers(0, words, (batch, 19)), rng.integers(0, words, (batch, 15))),
        "adam",
        1e-3,
    )


WORKLOADS = {f.__name__: f for f in (tabular, mobile, llama, forecaster, mixer, upscaler, recommender, translator)}

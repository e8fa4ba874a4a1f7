"""Train a small GPT on the characters of a text, and let it write.

The sizes and the schedule are those of the CPU recipe in Andrej Karpathy's nanoGPT.
"""

import math
from pathlib import Path
from pydoc_data.topics import topics

from options import new_parser, positive
from tqdm import trange

import autoflow
from autoflow import Tensor, nn
from autoflow.nn import functional as F

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
WARM_UP = 100


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH, bias=False), nn.LayerNorm(WIDTH, bias=False)
        self.attention_in = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.attention_out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_in, self.mlp_out = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.attention_in(self.attention_norm(x)).split(WIDTH, dim=2)
        query, key, value = (part.view(*x.shape[:2], HEADS, -1).transpose(1, 2) for part in projected)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).reshape(x.shape))
        return x + self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.characters, self.positions = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:  # the outputs of all blocks add up, so each starts smaller
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * LAYERS if "_out" in name else 1))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.characters(tokens) + self.positions.weight[: tokens.shape[1]]
        return F.linear(self.blocks(x), self.characters.weight)

    def loss(self, windows: Tensor) -> Tensor:
        """How well each character of the windows is foretold from those before it."""
        return F.cross_entropy(self(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def windows_at(tokens: Tensor, starts: Tensor) -> Tensor:
    return tokens[starts[:, None] + autoflow.arange(CONTEXT + 1)]


@autoflow.no_grad()
def evaluate(model: GPT, tokens: Tensor, every: int = 1) -> float:
    """The mean loss over consecutive windows, or over one in `every` of them."""
    starts, loss = autoflow.arange(0, len(tokens) - CONTEXT, CONTEXT * every), autoflow.jit(model.loss)
    return sum(loss(windows_at(tokens, part)).item() * len(part) for part in starts.split(BATCH)) / len(starts)


@autoflow.no_grad()
def write(model: GPT, prompt: Tensor, length: int, temperature: float = 0.8) -> list[int]:
    tokens = prompt.tolist()
    for _ in range(length):
        logits = model(autoflow.tensor([tokens[-CONTEXT:]]))[0, -1]
        tokens.append(autoflow.multinomial((logits / temperature).softmax(0), 1).item())
    return tokens[-length:]


def rate_factor(step: int, steps: int) -> float:
    if step < WARM_UP:
        return (step + 1) / WARM_UP
    return 0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / max(1, steps - WARM_UP))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--text", type=Path, metavar="FILE", help="in UTF-8 (default: Python's own help topics)")
    parser.add_argument("--steps", type=positive, default=1000, metavar="N")
    options = parser.parse_args()
    try:
        text = options.text.read_text("utf-8-sig") if options.text else "".join(dict.fromkeys(topics.values()))
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")
    if len(text) <= 10 * CONTEXT:
        parser.error(f"the text has {len(text)} characters, and more than {10 * CONTEXT} are needed")

    autoflow.manual_seed(0)
    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    tokens, cut = autoflow.tensor([numbers[character] for character in text]), len(text) * 9 // 10
    train, validation = tokens[:cut], tokens[cut:]
    model = GPT(len(alphabet))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = autoflow.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99))
    scheduler = autoflow.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, options.steps))

    @autoflow.jit
    def step() -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(windows_at(train, autoflow.randint(len(train) - CONTEXT, (BATCH,))))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        return loss

    losses, estimates = [], {}
    for number in (bar := trange(1, options.steps + 1, unit="step")):
        losses.append(step().item())
        if number % 100 == 0 or number == options.steps:
            estimates[number] = evaluate(model, validation, every=16)
            bar.set_postfix(loss=losses[-1], validation=estimates[number])

    curves = {"train": losses, "validation (a sixteenth)": estimates}
    autoflow.plot.loss_curves(curves, options.out / "char_gpt_loss.png")
    sample = "".join(alphabet[number] for number in write(model, validation[:CONTEXT], 400))
    (options.out / "char_gpt_sample.txt").write_text(sample, "utf-8")
    print(f"{sample}\n\nloss curve and sample in {options.out}")
    print(f"validation loss {evaluate(model, validation):.3f}")


if __name__ == "__main__":
    main()

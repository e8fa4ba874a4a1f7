"""Continue a text with a pretrained GPT-2, a token at a time, with a key-value cache."""

import argparse
import json
import time
from collections.abc import Iterator

from hub import add_model_option, model_file
from options import positive

import autoflow
from autoflow import Tensor, nn
from autoflow.nn import functional

MODEL = "distilbert/distilgpt2"


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, positions: Tensor, cache: Tensor | None) -> Tensor:
        query, key, value = self.c_attn(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is None:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            keys, values = cache
            keys[:, :, positions], values[:, :, positions] = key, value
            visible = autoflow.arange(keys.shape[2]) <= positions[:, None]
            mixed = functional.scaled_dot_product_attention(query, keys, values, visible)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, eps), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width, eps), nn.Sequential()
        self.mlp.add_module("c_fc", nn.Linear(width, 4 * width))
        self.mlp.add_module("gelu", nn.GELU("tanh"))
        self.mlp.add_module("c_proj", nn.Linear(4 * width, width))

    def forward(self, x: Tensor, positions: Tensor, cache: Tensor | None) -> Tensor:
        x = x + self.attn(self.ln_1(x), positions, cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """Its layers have the names that they have in the published checkpoints."""

    def __init__(self, config: dict) -> None:
        super().__init__()
        self.config, width = config, config["n_embd"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(
            Block(width, config["n_head"], config["layer_norm_epsilon"]) for _ in range(config["n_layer"])
        )
        self.ln_f = nn.LayerNorm(width, config["layer_norm_epsilon"])

    def new_cache(self, batch: int, length: int) -> list[Tensor]:
        """Room for each layer's keys and values. Its size is fixed, so every token runs the same compiled plan."""
        heads = self.config["n_head"]
        return [autoflow.zeros(2, batch, heads, length, self.config["n_embd"] // heads) for _ in self.h]

    def forward(self, tokens: Tensor, positions: Tensor | None = None, cache: list[Tensor] | None = None) -> Tensor:
        """The logits after each of (batch, length) tokens. With a cache, after the last, which stand at `positions`."""
        positions = autoflow.arange(tokens.shape[1]) if positions is None else positions
        x = self.wte(tokens) + self.wpe(positions)
        for block, layer_cache in zip(self.h, cache or [None] * len(self.h), strict=True):
            x = block(x, positions, layer_cache)
        return functional.linear(self.ln_f(x if cache is None else x[:, -1]), self.wte.weight)


def load_model(source: str) -> GPT2:
    model = GPT2(json.loads(model_file(source, "config.json").read_text("utf-8")))
    stored = autoflow.load(model_file(source, "model.safetensors"))
    weights = {name.removeprefix("transformer."): weight for name, weight in stored.items()}
    # The checkpoint has its projections as (in, out), where Linear has (out, in).
    model.load_state_dict({name: weights[name].t() if ".c_" in name else weights[name] for name in model.state_dict()})
    return model.eval()


def generate(model: GPT2, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
    """`count` further tokens. At a temperature of 0, each is the likeliest."""
    cache = model.new_cache(1, len(prompt) + count)

    @autoflow.jit
    @autoflow.no_grad()
    def step(tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        logits = model(tokens, positions, cache)
        chosen = autoflow.multinomial((logits / temperature).softmax(1), 1) if temperature else logits.argmax(1, True)
        return chosen, positions[-1:] + 1

    tokens, positions = autoflow.tensor([prompt]), autoflow.arange(len(prompt))
    for _ in range(count):
        tokens, positions = step(tokens, positions)
        yield tokens.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper opened the door and")
    add_model_option(parser, MODEL)
    parser.add_argument("--tokens", type=positive, default=40, metavar="N", help="how many to add at most")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.temperature >= 0:
        parser.error(f"the temperature is {options.temperature}: give 0 or more")

    from tokenizers import Tokenizer

    tokenizer, model = Tokenizer.from_file(str(model_file(options.model, "tokenizer.json"))), load_model(options.model)
    prompt = tokenizer.encode(options.prompt).ids or [model.config["bos_token_id"]]
    if len(prompt) + options.tokens > (context := model.config["n_positions"]):
        parser.error(f"{len(prompt)} tokens and {options.tokens} more exceed the model's context of {context}")

    autoflow.manual_seed(options.seed)
    tokens, started = [], time.perf_counter()
    for token in generate(model, prompt, options.tokens, options.temperature):
        tokens.append(token)
        if token == model.config["eos_token_id"]:
            break
    print(tokenizer.decode(prompt + tokens))
    print(f"\n{len(tokens)} tokens in {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()

"""Pretrained models beside PyTorch: distilgpt2's logits, text and decoding, and a ResNet-18 fine-tuning step.

It needs torch, transformers and huggingface_hub, and fetches the weights on first use.
"""

import argparse
import itertools
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import autoflow

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.insert(0, str(EXAMPLES))

WARM_UP = 3
PROMPT = "The history of the steam engine begins with"


def timed(steps: Iterator[Any], count: int) -> tuple[list[Any], list[float]]:
    """What each step gives, and the milliseconds of those after the warm-up."""
    results, marks = [], []
    for result in itertools.islice(steps, WARM_UP + count):
        results.append(result)
        marks.append(time.perf_counter())
    return results, (np.diff(marks[WARM_UP - 1 :]) * 1e3).tolist()


def report(name: str, ours: list[float], theirs: list[float]) -> None:
    mine, peer = statistics.median(ours), statistics.median(theirs)
    print(f"{name}: autoflow {mine:.1f} ms (slowest {max(ours):.1f}), PyTorch {peer:.1f} ms, {peer / mine:.2f}x")


@torch.inference_mode()
def pytorch_tokens(model: Any, prompt: list[int]) -> Iterator[int]:
    """A bare loop, without the overhead of transformers' `generate`."""
    tokens, cache = torch.tensor([prompt]), None
    while True:
        output = model(tokens, past_key_values=cache, use_cache=True)
        tokens, cache = output.logits[:, -1].argmax(1, True), output.past_key_values
        yield tokens.item()


def decoding(count: int = 100) -> None:
    import gpt2
    import transformers

    ours, theirs = gpt2.load_model(gpt2.MODEL), transformers.AutoModelForCausalLM.from_pretrained(gpt2.MODEL).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(gpt2.MODEL).encode(PROMPT)
    our_text, our_times = timed(gpt2.generate(ours, prompt, WARM_UP + count), count)
    their_text, their_times = timed(pytorch_tokens(theirs, prompt), count)
    with torch.no_grad(), autoflow.no_grad():
        whole = [prompt + their_text]
        gap = np.abs(ours(autoflow.tensor(whole)).numpy() - theirs(torch.tensor(whole)).logits.numpy()).max()
    print(f"distilgpt2: logits differ by at most {gap:.1e}; the same greedy text: {our_text == their_text}")
    report("distilgpt2, one token", our_times, their_times)


def training_steps(library: Any, compiled: Callable[..., Any], batch: int, memory_format: Any) -> Iterator[float]:
    """The example's network on either library, by changing its import."""
    import finetune_resnet

    with mock.patch.dict(sys.modules, autoflow=library):
        model = runpy.run_path(str(EXAMPLES / "resnet.py"))["ResNet18"]()
    weights = autoflow.load(finetune_resnet.model_file(finetune_resnet.MODEL, "model.safetensors"))
    model.load_state_dict({name: library.tensor(weight.numpy()) for name, weight in weights.items()})
    generator = np.random.default_rng(0)
    images = library.tensor(generator.standard_normal((batch, 3, 224, 224), np.float32))
    labels = library.tensor(generator.integers(0, 1000, batch))
    if memory_format is not None:
        model, images = model.to(memory_format=memory_format), images.to(memory_format=memory_format)
    optimizer = library.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    @compiled
    def step() -> Any:
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    while True:
        yield step().item()


def fine_tuning(batch: int = 16, count: int = 4) -> None:
    losses, ours = timed(training_steps(autoflow, autoflow.jit, batch, None), count)
    for layout, memory_format in (("default layout", None), ("channels last", torch.channels_last)):
        their_losses, theirs = timed(training_steps(torch, lambda step: step, batch, memory_format), count)
        report(f"ResNet-18 step on {batch} x 224 x 224, PyTorch in {layout}", ours, theirs)
    print(f"ResNet-18: last loss {losses[-1]:.4f}, and PyTorch's {their_losses[-1]:.4f}")


def main() -> None:
    benchmarks = {"gpt2": decoding, "resnet": fine_tuning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks)
    only = parser.parse_args().only
    torch.set_num_threads(autoflow.get_num_threads())
    for name in [only] if only else benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()

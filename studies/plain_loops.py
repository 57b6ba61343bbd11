"""Time one workload as a user would without rlxbench, and print the figures as JSON. studies/model_figures.py runs it.

python -m studies.plain_loops gpt2_step compiled
"""

import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

DISTILGPT2 = "distilbert/distilgpt2"
WARM_UP_CALLS = 3
FEWEST_CALLS = 11
SECONDS = 2

Call = Callable[[], Any]


def tokens_of(*shape: int, device: str = "cpu") -> torch.Tensor:
    return torch.randint(50257, shape, device=device)


def training_step(model: Any, optimizer: torch.optim.Optimizer, tokens: torch.Tensor) -> Call:
    def step() -> None:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    model.train()
    return step


def distilgpt2(pattern: str) -> tuple[Call, Call | None]:
    """Return the call to time, and any to make before it."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    if pattern == "gpt2_train":
        return training_step(model, torch.optim.SGD(model.parameters(), 1e-3), tokens_of(2, 64)), None
    torch.set_grad_enabled(False)
    prompt = tokens_of(1, 128)
    if pattern == "gpt2_prefill":
        return lambda: model(prompt, logits_to_keep=1), None
    cache = model(prompt).past_key_values
    token = tokens_of(1, 1)
    return lambda: model(token, cache), lambda: cache.crop(-1)


def gpt2(pattern: str, variant: str) -> Call:
    from transformers import GPT2Config, GPT2LMHeadModel

    model: Any = GPT2LMHeadModel(GPT2Config(use_cache=False)).to("cuda", torch.bfloat16)
    if variant == "compiled":
        model = torch.compile(model)
    if pattern == "gpt2_step":
        return training_step(model, torch.optim.AdamW(model.parameters(), 1e-4), tokens_of(16, 512, device="cuda"))
    torch.set_grad_enabled(False)
    model.eval()
    tokens = tokens_of(32, 512, device="cuda")
    return lambda: model(tokens, logits_to_keep=1)


def time_loop(call: Call, before: Call | None, *, on_gpu: bool) -> dict[str, float]:
    def time_call() -> float:
        if before:
            before()
        start = time.perf_counter()
        call()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    first, *_ = (time_call() for _ in range(WARM_UP_CALLS))
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < SECONDS:
        times.append(time_call())
    figures = {"p50": statistics.median(times), "compile_time": first - statistics.median(times)}
    return figures | {"peak_memory": torch.cuda.max_memory_allocated()} if on_gpu else figures


def generation(pattern: str) -> dict[str, float]:
    """Time one token and sixteen. That needs no streamer, and gives the first token's time and that of the others."""
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    torch.set_grad_enabled(False)
    prompt = tokens_of(1, 128)

    def generate(count: int) -> None:
        if pattern == "gpt2_generate":
            model.generate(prompt, min_new_tokens=count, max_new_tokens=count, pad_token_id=0)
            return
        token, cache = prompt, None
        for _ in range(count):
            output = model(token, cache, logits_to_keep=1)
            token, cache = output.logits.argmax(-1), output.past_key_values

    first, whole = (time_loop(partial(generate, count), None, on_gpu=False)["p50"] for count in (1, 16))
    return {"p50": whole, "first_item": first, "per_item": (whole - first) / 15}


def llama(pattern: str, file: str, device: str) -> dict[str, float]:
    """Time the model that a class of the file builds."""
    torch.set_grad_enabled(False)
    kind = runpy.run_path(file)[pattern.capitalize()]
    model = object.__new__(kind).build().to(device, torch.bfloat16).eval()
    tokens = tokens_of(1, *kind.sizes["large"], device=device)
    return time_loop(lambda: model(tokens, logits_to_keep=1), None, on_gpu=device == "cuda")


def continuous_matmul(side: int) -> dict[str, float]:
    """Multiply for a while, and then take the time and the energy of two more seconds."""
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    a = torch.randn(side, side, device="cuda").bfloat16()
    b = (torch.randn(side, side, device="cuda") / side**0.5).bfloat16()
    for _ in range(2):
        millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(card)
        start = time.perf_counter()
        calls = 0
        while (seconds := time.perf_counter() - start) < SECONDS:
            a @ b
            torch.cuda.synchronize()
            calls += 1
        millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(card) - millijoules
    return {"sustained": seconds / calls, "energy": millijoules / 1e3 / calls}


def measure(pattern: str, variant: str) -> dict[str, float]:
    if pattern == "matmul":
        return continuous_matmul(4096)
    if pattern in ("gpt2_generate", "gpt2_greedy"):
        return generation(pattern)
    if pattern.startswith("llama"):
        return llama(pattern, *variant.rsplit(":", 1))
    if pattern == "unary":
        from triton.testing import do_bench

        return {"kernel_cold": do_bench(torch.randn(4 << 20, device="cuda").relu, return_mode="median") / 1e3}
    if pattern in ("gpt2_forward", "gpt2_step"):
        return time_loop(gpt2(pattern, variant), None, on_gpu=True)
    return time_loop(*distilgpt2(pattern), on_gpu=False)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))

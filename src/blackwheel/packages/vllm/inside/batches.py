"""Sends the described engine batches of every size that may call for a kernel of its own.

Triton has a variant for each number that is 1, a multiple of 16, or neither, and vLLM chooses its
tiles by thresholds on the numbers of tokens and requests.
"""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import torch
from vllm import PoolingParams, SamplingParams

from . import cute_kernels, triton_kernels

_LONGEST_PROMPT, _MOST_REQUESTS = 8192, 256
_QUIET_ROUNDS, _MOST_ROUNDS = 12, 150
_SAMPLING: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 0.7, "top_k": 20},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "presence_penalty": 1, "seed": 1},
    {"temperature": 0, "logprobs": 1},
    {"temperature": 0, "logprobs": 5},
)


def _sizes(most: int) -> list[int]:
    """vLLM tunes for the powers of two and the halves between. An odd number goes with each."""
    powers = [1 << n for n in range(most.bit_length())]
    near = (n for p in powers for n in (p, p + 1, p * 3 // 2, p * 3 // 2 + 1, 2 * p - 1))
    return sorted({min(n, most) for n in near})


class _Load:
    def __init__(self, engine: Any) -> None:
        self.engine, self.model = engine, engine.model_config
        self.names, self.running = map(str, itertools.count()), list[str]()
        self.longest = max(min(_LONGEST_PROMPT, self.model.max_model_len - 64), 1)
        self.most = min(_MOST_REQUESTS, engine.vllm_config.scheduler_config.max_num_seqs)

    def _parameters(self, how: dict[str, Any]) -> Any:
        if self.model.runner_type == "pooling":
            task = getattr(self.model.pooler_config, "task", None)
            return PoolingParams(task=task or min(self.engine.get_supported_tasks(), key=len))
        how = how | {"logprobs": min(how.get("logprobs", 0), self.model.max_logprobs) or None}
        return SamplingParams(max_tokens=None, detokenize=False, ignore_eos=True, **how)

    def step(self, *prompts: int, keep: int = 0, how: dict[str, Any] = _SAMPLING[0]) -> None:
        """With `keep` of the running requests, and a new one for each prompt's length."""
        self.engine.abort_request(self.running[keep:])
        del self.running[keep:]
        for length, name in zip(prompts, self.names, strict=False):
            prompt = {"prompt_token_ids": [1] * length, "cache_salt": name}
            self.engine.add_request(name, prompt, self._parameters(how))
            self.running.append(name)
        if self.engine.has_unfinished_requests():
            self.engine.step()

    def at_random(self, choose: random.Random) -> None:
        how, keep = choose.choice(_SAMPLING), choose.choice([0, *_sizes(64)])
        longest = choose.choice(_sizes(self.longest))
        count = min(choose.choice(_sizes(64)), max(self.longest // longest, 1))
        lengths = [choose.choice([longest, choose.randint(1, longest)]) for _ in range(count)]
        self.step(*lengths, keep=keep, how=how)
        self.step(keep=self.most)


def _asked() -> int:
    return len(triton_kernels.asked) + len(cute_kernels.asked)


def send(engine: Any) -> None:
    """Every size in turn, and then random batches until they ask for nothing new."""
    load = _Load(engine)
    for length in _sizes(load.longest):
        load.step(length)
    load.step(*[2] * load.most, how=_SAMPLING[4])
    for count in reversed(_sizes(load.most)):
        load.step(keep=count)
    for how, count in itertools.product(_SAMPLING, (1, 3, 16)):
        load.step(*[3] * count, how=how)
    choose, quiet = random.Random(0), 0
    for _ in range(_MOST_ROUNDS):
        known = _asked()
        load.at_random(choose)
        if (quiet := 0 if _asked() > known else quiet + 1) == _QUIET_ROUNDS:
            break


@contextlib.contextmanager
def finding_twins(model: Any) -> Iterator[None]:
    """After this block, a layer that has done just what an earlier one did is no longer run."""
    layers = [
        layer
        for name, group in model.named_modules()
        if isinstance(group, torch.nn.ModuleList) and name.endswith("layers")
        for layer in group
    ]
    kernels: dict[Any, set[int]] = {layer: set() for layer in layers}
    results: dict[Any, Any] = {}

    def watched(layer: Any, forward: Any) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            start = len(triton_kernels.launched)
            results[layer] = forward(*args, **kwargs)
            kernels[layer].update(triton_kernels.launched[start:])
            return results[layer]

        return run

    for layer in layers:
        layer.forward = watched(layer, layer.forward)
    yield
    first: dict[Any, Any] = {}
    for layer in filter(results.__contains__, layers):
        weights = tuple((each.shape, each.dtype) for each in layer.parameters())
        twin = first.setdefault((type(layer), weights, frozenset(kernels[layer])), layer)
        if twin is not layer:
            layer.forward = lambda *_, twin=twin, **__: results[twin]

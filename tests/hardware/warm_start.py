"""Counts what Triton compiles in an eager start and in later requests, with empty caches.

    BLACKWHEEL_WARM_START=0 python tests/hardware/warm_start.py without.json MODEL ARGUMENTS
    python tests/hardware/warm_start.py with.json MODEL ARGUMENTS

The two reports should have the same `tokens`. It shares no code with the wheel's build.
Without FlashInfer, set VLLM_USE_FLASHINFER_SAMPLER=0 and give --attention-backend TRITON_ATTN.
A wheel for 9.0a has the MoE tiles of an H100. On an H200, give vLLM's table of them that name too.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
os.environ["HOME"] = tempfile.mkdtemp()


def batches():
    choose = random.Random(27)
    yield from ([1], [8000], [1] * 64, [8000, 1, 17], [125] * 64)
    for _ in range(30):
        count = choose.choice([1, choose.randint(1, 8), choose.randint(1, 64)])
        longest = min(int(8000 ** choose.random()) + 1, 8000, 24000 // count)
        yield [choose.randint(1, longest) for _ in range(count)]


def main(report, arguments):
    import torch

    # As in a server's worker: vLLM picks other tiles if it cannot yet ask for the shared memory.
    torch.cuda.init()
    from triton import knobs
    from vllm import EngineArgs, LLMEngine, SamplingParams
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    seen = {"start": [], "requests": []}

    def listener(src, cache_hit, metadata, **_):
        about = [src.signature, src.constants, src.attrs, metadata["num_warps"]]
        seen[phase].append("found" if cache_hit else f"{src.name} {about}")

    knobs.compilation.listener, phase = listener, "start"
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parsed = parser.parse_args(["--model", *arguments, "--enforce-eager", "--skip-tokenizer-init"])
    wanted = EngineArgs.from_cli_args(parsed)
    wanted.create_model_config()  # this looks at the model's class in another process
    began = time.monotonic()
    engine = LLMEngine.from_engine_args(wanted, UsageContext.OPENAI_API_SERVER)
    found = {"start_seconds": round(time.monotonic() - began, 1), "slowest_step": 0}

    phase, tokens, choose = "requests", {}, random.Random(0)
    for number, lengths in enumerate(batches()):
        how = {"temperature": 0} if number % 3 else {"top_p": 0.9, "top_k": 20, "seed": 1}
        for place, length in enumerate(lengths):
            prompt = {"prompt_token_ids": choose.choices(range(1000), k=length)}
            most = choose.randint(2, 8)
            parameters = SamplingParams(max_tokens=most, ignore_eos=True, detokenize=False, **how)
            engine.add_request(f"{number}.{place}", prompt, parameters)
        while engine.has_unfinished_requests():
            began = time.monotonic()
            tokens |= {done.request_id: list(done.outputs[0].token_ids) for done in engine.step()}
            found["slowest_step"] = max(found["slowest_step"], round(time.monotonic() - began, 2))

    found |= {name: f"{each.count('found')} of {len(each)} found" for name, each in seen.items()}
    print("RESULT", report.name, found, flush=True)
    compiled = {name: [k for k in each if k != "found"] for name, each in seen.items()}
    report.write_text(json.dumps(found | {"compiled": compiled, "tokens": tokens}))
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

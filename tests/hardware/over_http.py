"""Serves smoke's tiny AWQ model with `vllm serve`, and compares its answer with transformers.

Run it on a GPU, with the Python of the environment that has the wheels.
"""

import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

tiny = runpy.run_path(
    Path(__file__).parents[2] / "src/blackwheel/packages/vllm/inside/smoke_models.py"
)
folder = Path(tempfile.mkdtemp())
tiny["write"](tiny["KINDS"]["awq"], folder / "model", folder / "twin")
words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(tiny["VOCABULARY"])}, "w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "model")

url, prompt = "http://127.0.0.1:8123", list(range(5, 45))
command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder / "model"]
command += ["--host", "127.0.0.1", "--port", "8123", "--gpu-memory-utilization", "0.1"]
server = subprocess.Popen([*command, "--max-num-seqs", "8", *sys.argv[1:]])
try:
    while True:
        assert server.poll() is None, "the server ended"
        try:
            requests.get(f"{url}/health").raise_for_status()
            break
        except requests.ConnectionError:
            time.sleep(1)
    question = {"prompt": " ".join(f"w{n}" for n in prompt), "max_tokens": 16, "temperature": 0}
    answer = requests.post(f"{url}/v1/completions", json=question).json()["choices"][0]["text"]
finally:
    server.terminate()

tokens = [int(word[1:]) for word in answer.split()]
reference = AutoModelForCausalLM.from_pretrained(folder / "twin", dtype=torch.float32)
expected = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].argmax(-1)
equal = int((expected == torch.tensor(tokens)).sum())
print(f"RESULT over HTTP: {answer!r}; {equal} of {len(tokens)} tokens are transformers' choice")
assert equal >= 15

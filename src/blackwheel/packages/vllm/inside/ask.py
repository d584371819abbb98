"""Finds what vLLM needs for each of some models, on a described GPU, and writes it as JSON."""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import device, tensors

_PATIENCE = 600


def _forked(function: Callable[..., Any], *args: Any) -> Any:
    """An engine cannot be started twice in one process. A fork also shares the slow imports."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            faulthandler.dump_traceback_later(_PATIENCE, exit=True)
            result = function(*args), list(sys.modules)
            with os.fdopen(writer, "wb") as stream:
                pickle.dump(result, stream)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as stream:
        try:
            answer, imported = pickle.load(stream)
        except EOFError:
            answer, imported = None, []
    os.waitpid(child, 0)
    _wanted.extend(name for name in imported if name.startswith(_SHARED))
    return answer


_SHARED = ("vllm.", "flashinfer.", "torch.", "transformers.")
_wanted: list[str] = []


def _import_what_forks_did() -> None:
    for name in _wanted:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    _wanted.clear()


def _message(error: BaseException) -> str:
    text = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
    return " ".join(text.removeprefix("Value error, ").split())[:500] or repr(error)


def _is_a_refusal(error: Exception) -> bool:
    """Whether vLLM or FlashInfer meant it. Any other error may come from the missing GPU."""
    from .compilers import UnsupportedError

    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_theirs = any(f"-packages/{name}/" in frame.filename for name in ("vllm", "flashinfer"))
    is_raised = is_theirs and (frame.line or "").startswith("raise") and not error.__context__
    return isinstance(error, UnsupportedError) or is_raised


def _answer(
    arguments: list[str], variables: dict[str, str], drafts: int | None = None
) -> dict[str, Any]:
    from . import compilers, engine, kernels

    os.environ.update(variables)
    try:
        config, unseen = engine.configure(arguments, drafts)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        message = _message(error)
        failure = {"kind": "input", "message": message}
        if "trust_remote_code" in message:
            failure["message"] = "the model has code of its own, which was not run."
            failure["remedy"] = "If you trust that code, add --trust-remote-code to its arguments."
        return {"failure": failure}
    answer: dict[str, Any] = {"drafts": config.num_speculative_tokens}
    try:
        tensors.enter()
        engine.on_load(lambda model: answer.update(kernels.chosen(model)))
        engine.serve(engine.start(config))
    except Exception as error:
        traceback.print_exc()
        kind = "refused" if _is_a_refusal(error) else "unknown"
        answer["failure"] = {"kind": kind, "message": _message(error)}
    return answer | compilers.report(answer, unseen)


def _remedy(arguments: list[str], answer: dict[str, Any]) -> str | None:
    """The first of the usual changes with which vLLM does serve the model."""
    flags = ("--linear-backend triton", "--attention-backend TRITON_ATTN", "--kv-cache-dtype auto")
    for flag in (*flags, "--moe-backend marlin", "--moe-backend triton"):
        tried = _forked(_answer, [*arguments, *flag.split()], {})
        if tried and "failure" not in tried:
            return f"Add {flag} to its arguments."
    kernels = ",".join(name for name in answer.get("linear", ()) if name.endswith("Kernel"))
    tried = kernels and _forked(_answer, arguments, {"VLLM_DISABLED_KERNELS": kernels})
    return f"Set VLLM_DISABLED_KERNELS={kernels}." if tried and "failure" not in tried else None


def _names(request: dict[str, Any]) -> list[str]:
    sys.path.append(request["project"])
    return [spec.name for spec in importlib.import_module("backend").specs(request["calls"])]


def main(request: dict[str, Any]) -> None:
    gpu, out = device.Gpu(**request["gpu"]), Path(request["out"])
    # Each engine lives for seconds, and would spend most of them collecting garbage.
    gc.disable()
    gc.collect = lambda generation=2: 0
    device.describe(gpu)
    if "calls" in request:
        (out / "names").write_text("\n".join(_names(request)))
        return

    from . import compilers

    compilers.install(gpu)
    importlib.import_module(".engine", __package__).prepare()
    for number, arguments in enumerate(request["models"]):
        print("asking about", arguments[0], flush=True)
        _import_what_forks_did()
        if answer := _forked(_answer, arguments, {}):
            # A step can have fewer drafts than the most, and each number has its own module.
            for drafts in range(1, answer.pop("drafts", 0)):
                shorter = _forked(_answer, arguments, {}, drafts) or {}
                answer["modules"] |= shorter.get("modules", {})
            if answer.get("failure", {}).get("kind") == "refused":
                _import_what_forks_did()
                answer["failure"]["remedy"] = _remedy(arguments, answer)
            (out / f"{number}.json").write_text(json.dumps(answer))

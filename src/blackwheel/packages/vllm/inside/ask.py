"""Finds what vLLM needs for each of some models, on a described GPU, and writes it as JSON."""

import contextlib
import gc
import importlib
import json
import os
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from typing import Any

from . import device, extras, footprint, forks, tensors

Answer = dict[str, Any]
_USUAL_CHANGES = (
    "--linear-backend triton",
    "--attention-backend TRITON_ATTN",
    "--kv-cache-dtype auto",
    "--moe-backend marlin",
    "--moe-backend triton",
)


def _failed(answer: Answer, kind: str, error: BaseException) -> Answer:
    from . import blame

    traceback.print_exc()
    failure = {"kind": kind, "message": blame.message(error)}
    if "trust_remote_code" in failure["message"]:
        failure["message"] = "the model has code of its own, which was not run."
        failure["remedy"] = "If you trust that code, add --trust-remote-code to its arguments."
    elif missing := extras.named_by(error):
        failure["kind"], answer["requires"] = "lacking", [*answer["requires"], *missing]
    return answer | {"failure": failure}


def _lacks_its_code(model: str) -> bool:
    """Whether it is a config that was copied without its code, which transformers has too."""
    from transformers import CONFIG_MAPPING

    config = Path(model, "config.json")
    if not config.is_file() or any(config.parent.glob("*.py")):
        return False
    return json.loads(config.read_bytes()).get("model_type") in CONFIG_MAPPING


def _answer(question: dict[str, Any], more: str = "", drafts: int | None = None) -> Answer:
    from . import arguments, batches, blame, compilers, engine, kernels

    os.chdir(question["folder"])
    # With another question's made-up tuning at hand, vLLM would skip the tuner and its module.
    own = f"{os.environ['VLLM_CACHE_ROOT']}/tuning-{os.getpid()}"
    os.environ["VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR"] = own
    words, began = list(question["arguments"]), time.process_time()
    answer: Answer = {"requires": []}
    if more.startswith("-"):
        words += more.split()
    elif more:
        os.environ[more.partition("=")[0]] = more.partition("=")[2]

    def parsed() -> Any:
        found = arguments.engine_arguments(words)
        arguments.validate(found)
        return found

    try:
        answer["requires"] = extras.for_arguments(parsed())
        if question["is_gguf"]:
            answer["requires"] += extras.for_gguf()
            failure = {"kind": "lacking" if extras.for_gguf() else "unknown"}
            return answer | {"failure": failure | {"message": "a GGUF model cannot be followed."}}
        if _lacks_its_code(words[0]):
            words.append("--no-trust-remote-code")
        wanted = None if drafts else engine.as_served(parsed())
    except (Exception, SystemExit) as error:
        return _failed(answer, "input" if blame.is_bad_input(error) else "unknown", error)
    try:
        config, unseen = engine.configure(parsed(), drafts, question.get("with_warm_up", True))
        answer["optional"] = extras.for_sound(config.model_config)
        answer["drafts"] = config.num_speculative_tokens
    except Exception as error:
        return _failed(answer, "unknown", error)

    with_batches, twins = question.get("with_batches"), contextlib.ExitStack()

    def on_load(model: Any) -> None:
        with contextlib.suppress(ImportError, AttributeError):  # they only describe the answer
            answer.update(kernels.chosen(model))
        if with_batches:
            twins.enter_context(batches.finding_twins(model))

    meter = footprint.Meter()
    try:
        tensors.enter()
        engine.watch(meter, on_load)
        started = engine.start(config)
        if engine.takes_requests(started):
            engine.serve(started)
            twins.close()
            if with_batches:
                batches.send(started)
    except Exception as error:
        is_refused = blame.is_a_refusal(error, is_loaded=bool(meter.weights))
        failed = _failed(answer, "refused" if is_refused else "unknown", error)
        if failed["failure"]["kind"] == "unknown" and compilers.nvcc_has_run():
            unseen.append("the end of its first step, which the described GPU cannot follow")
        else:
            answer = failed
    try:
        if wanted and "failure" not in answer and not with_batches:
            answer["footprint"] = meter.report(wanted, config)
    except Exception:
        traceback.print_exc()
        unseen.append("whether it fits in memory")
    print(f"asked about {words[0]} in {time.process_time() - began:.1f} s")
    return answer | compilers.report(answer, unseen, question["is_installed"])


def _change_that_helps(question: dict[str, Any], answer: Answer) -> str | None:
    """The first of the usual changes with which vLLM does serve the model."""
    kernels = ",".join(name for name in answer.get("linear", ()) if name.endswith("Kernel"))
    named = [f"{word} auto" for word in question["arguments"] if word.endswith("-backend")]
    for change in (*named, *_USUAL_CHANGES, *[f"VLLM_DISABLED_KERNELS={kernels}"] * bool(kernels)):
        (tried,) = forks.run([partial(_answer, question | {"with_warm_up": False}, change)], 1)
        if tried and "failure" not in tried:
            return change
    return None


def _answers(request: dict[str, Any]) -> list[Answer | None]:
    questions, jobs = request["models"], request["jobs"]
    answers = forks.run((partial(_answer, each) for each in questions), jobs, request["tally"])
    # vLLM's warm-up reaches far into each kernel, and so may be all that cannot be followed.
    for at, answer in enumerate(answers):
        if not answer or answer.get("failure", {}).get("kind") == "unknown":
            again = partial(_answer, questions[at] | {"with_warm_up": False})
            answers[at] = forks.run([again], 1)[0]
    # A step can have fewer drafts than the most, and each number may have its own module.
    fewer = [
        (answer, partial(_answer, question | {"with_warm_up": False}, drafts=drafts))
        for question, answer in zip(questions, answers, strict=True)
        for drafts in range(1, (answer or {}).pop("drafts", 0))
        if any(name.startswith("xqa") for name in answer.get("modules", ()))
    ]
    for (answer, _), shorter in zip(fewer, forks.run((f for _, f in fewer), jobs), strict=True):
        answer["modules"] |= (shorter or {}).get("modules", {})
    for question, answer in zip(questions, answers, strict=True):
        if request["remedies"] and (answer or {}).get("failure", {}).get("kind") == "refused":
            answer["failure"]["change"] = _change_that_helps(question, answer)
    return answers


def _compiled(request: dict[str, Any], order: dict[str, Any]) -> list[Answer | None]:
    """For each model, and then for what all of them need."""
    from . import ahead

    def for_model(question: dict[str, Any]) -> Answer:
        """With what was asked for up to a failure, too."""
        failure = _answer(question | {"with_batches": not order["memory"]}).get("failure", {})
        return ahead.compile_asked(order) | {"failure": failure.get("message")}

    models = (partial(for_model, each) for each in request["models"])
    return forks.run([*models, partial(ahead.common, order)], request["jobs"], request["tally"])


def _names(call: dict[str, Any]) -> list[str]:
    """None, where this FlashInfer has no such generator."""
    try:
        return [spec.name for spec in importlib.import_module("backend").specs([call])]
    except Exception:
        traceback.print_exc()
        return []


def main(request: dict[str, Any]) -> None:
    gpu, out = device.Gpu(**request["gpu"]), Path(request["out"])
    # Each engine lives for seconds, and would spend most of them collecting garbage.
    gc.disable()
    gc.collect = lambda generation=2: 0
    device.describe(gpu)
    if "calls" in request:
        sys.path.append(request["project"])
        importlib.import_module("flashinfer")
        out.write_text(json.dumps(list(map(_names, request["calls"]))))
        return
    device.describe_to_vllm()

    from . import compilers

    compilers.install(gpu)
    importlib.import_module(".engine", __package__).prepare()
    if order := request.get("ahead"):
        out.write_text(json.dumps(_compiled(request, order)))
    else:
        out.write_text(json.dumps(_answers(request)))

"""Starts vLLM's engine on the described GPU, as the first rank, and sends it requests."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from vllm.config import ModelConfig
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models import registry
from vllm.multimodal.registry import MultiModalRegistry
from vllm.sampling_params import SamplingParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.engine.llm_engine import LLMEngine
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.gpu_worker import Worker

from .arguments import engine_arguments, parser

# Every token that the engine samples is 1, so a drafter that looks for repeats finds them.
_PROMPT = [1] * 40
_BLOCKS = 4096


def _other_ranks_agree() -> None:
    distributed = torch.distributed
    start, new_group = distributed.init_process_group, distributed.new_group

    def gather(results: list[Any], own: Any, *args: Any, **kwargs: Any) -> None:
        results[:] = [own] * len(results)

    distributed.init_process_group = lambda *_, world_size, rank, **__: start(
        "fake", store=FakeStore(), world_size=world_size, rank=rank
    )
    distributed.new_group = lambda ranks=None, *_, **__: new_group(ranks, backend="fake")
    distributed.all_gather_object = gather
    for name in ("all_reduce", "all_gather_into_tensor", "barrier", "broadcast_object_list"):
        setattr(distributed, name, lambda *_, **__: None)
    parallel_state.in_the_same_node_as = lambda group, *_, **__: [True] * group.size()
    MessageQueue.create_from_process_group = lambda *_, **__: None


def prepare() -> None:
    # vLLM would look at the model's class in a new process, which has no described GPU.
    registry._run_in_subprocess = lambda function: function()
    # Encoders need the checkpoint's tokenizer and processor. The language model stays as it is.
    ModelConfig.supports_multimodal_inputs = False
    MultiModalRegistry.supports_multimodal_inputs = lambda *_: False
    _other_ranks_agree()
    parser()


def _weights_unknown(config: Any) -> bool:
    """GPTQ reads from the weights' headers which layers are quantized. With none, all are."""
    is_unknown = getattr(config.quant_config, "modules_in_block_to_quantize", None) == []
    if is_unknown:
        config.quant_config.modules_in_block_to_quantize = ["proj"]
    return is_unknown


def configure(arguments: list[str], drafts: int | None) -> tuple[Any, list[str]]:
    """The engine's config, and what of the user's server it leaves out."""
    args = EngineArgs.from_cli_args(engine_arguments(arguments))
    is_split = args.pipeline_parallel_size > 1 or args.data_parallel_size > 1
    unseen = {
        "whether it fits in memory, and whether vLLM's own libraries cover the GPU": True,
        "what torch.compile and CUDA graphs change": not args.enforce_eager,
        "pipeline and data parallelism, which were left out": is_split,
    }
    if drafts:
        args.speculative_config["num_speculative_tokens"] = drafts
    args.pipeline_parallel_size = args.data_parallel_size = 1
    args.load_format, args.skip_tokenizer_init = "dummy", True
    args.enforce_eager, args.disable_custom_all_reduce = True, True
    args.distributed_executor_backend = "mp"
    # None of these changes a kernel. They need the driver, a thread, or a list of every block.
    args.enable_extensible_kv_cache = args.async_scheduling = False
    args.num_gpu_blocks_override = _BLOCKS
    config = args.create_engine_config(UsageContext.OPENAI_API_SERVER)
    config.model_config.max_model_len = min(config.model_config.max_model_len, _BLOCKS)
    unseen["the encoders of images and sound"] = config.model_config.is_multimodal_model
    unseen["which layers the weights leave unquantized"] = _weights_unknown(config)
    return config, [text for text, applies in unseen.items() if applies]


def on_load(observer: Callable[[Any], None]) -> None:
    load = Worker.load_model

    def loaded(self: Any, *args: Any, **kwargs: Any) -> None:
        load(self, *args, **kwargs)
        observer(self.get_model())

    Worker.load_model = loaded


def start(config: Any) -> Any:
    return LLMEngine(config, UniProcExecutor, log_stats=False, multiprocess_mode=False)


@contextlib.contextmanager
def _with_an_image() -> Iterator[None]:
    """To the language model, an image is a span of the prompt that attends both ways."""
    create = CommonAttentionMetadata.__init__

    def created(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        self.mm_req_doc_ranges = {0: [(4, 20)]}

    CommonAttentionMetadata.__init__ = created
    try:
        yield
    finally:
        CommonAttentionMetadata.__init__ = create


def _ask(engine: Any, name: str, **sampling: Any) -> None:
    parameters = SamplingParams(max_tokens=3, detokenize=False, ignore_eos=True, **sampling)
    engine.add_request(name, {"prompt_token_ids": _PROMPT, "cache_salt": name}, parameters)
    for _ in range(3):
        engine.step()
    engine.abort_request([name])


def serve(engine: Any) -> None:
    _ask(engine, "sampled", temperature=0.7, top_k=20, top_p=0.9, logprobs=1)
    if engine.model_config.is_mm_prefix_lm:
        with _with_an_image():
            _ask(engine, "image", temperature=0)

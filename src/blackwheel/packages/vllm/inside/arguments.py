"""Reads what follows `vllm serve` with vLLM's own parser."""

import argparse
import functools
from typing import Any, NoReturn


class ArgumentError(Exception):
    pass


@functools.cache
def parser() -> Any:
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> NoReturn:
        raise ArgumentError(message)

    made: Any = make_arg_parser(FlexibleArgumentParser(prog="vllm serve", add_help=False))
    made.error = refuse
    return made


def engine_arguments(arguments: list[str]) -> argparse.Namespace:
    parsed: argparse.Namespace = parser().parse_args(arguments)
    parsed.model = parsed.model_tag
    return parsed

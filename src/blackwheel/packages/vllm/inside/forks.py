"""Runs functions in forks. An engine starts once in a process, and forks share the slow imports."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

_PATIENCE = 3600
_SHARED = ("vllm.", "flashinfer.", "torch.", "transformers.")


def _start(function: Callable[[], Any], stream: IO[bytes]) -> int:
    sys.stdout.flush()
    gc.freeze()  # so that the fork's one collection looks at its own objects only
    if child := os.fork():
        return child
    try:
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        pickle.dump((function(), list(sys.modules)), stream)
        stream.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)


def run(functions: Iterable[Callable[[], Any]], jobs: int, tally: str = "") -> list[Any]:
    """Their results in order, with None for one whose process died.

    The file `tally` grows by a byte as each one ends.
    """
    running: dict[int, tuple[int, IO[bytes]]] = {}
    results: dict[int, Any] = {}

    def finished() -> Iterator[str]:
        while (child := os.wait()[0]) not in running:
            pass
        number, stream = running.pop(child)
        results[number], imported = None, []
        if tally:
            os.truncate(tally, len(results))
        with stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
            stream.seek(0)
            results[number], imported = pickle.load(stream)
        return (name for name in imported if name.startswith(_SHARED))

    for number, function in enumerate(functions):
        # The first runs alone, so that all the others find imported what it needed.
        for name in finished() if len(running) >= jobs or number == 1 else ():
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        stream = tempfile.TemporaryFile()  # noqa: SIM115
        running[_start(function, stream)] = number, stream
    while running:
        finished()
    return [results[number] for number in sorted(results)]

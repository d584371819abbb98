"""Limits what the audit of one package may decompress."""

import threading

from blackwheel.cuda.fatbin import Entry
from blackwheel.errors import InputError

MAX_TOTAL = 32 << 30
# Real code packs about a hundredfold at most.
_LARGE, _MAX_RATIO = 32 << 20, 1000


def _past(limit: str) -> InputError:
    return InputError(
        f"The GPU code is past the limit of {limit}.",
        "No real package comes near it. Do not install this one.",
    )


class Budget:
    def __init__(self) -> None:
        self._used, self._lock = 0, threading.Lock()

    def charge(self, size: int) -> None:
        with self._lock:
            self._used += size
            if self._used > MAX_TOTAL:
                raise _past(f"{MAX_TOTAL >> 30} GiB when decompressed")

    def charge_images(self, entries: list[Entry]) -> None:
        """By what their headers claim, before any is opened."""
        self.charge(sum(entry.plain_size for entry in entries))
        for entry in entries:
            if entry.plain_size > max(_LARGE, _MAX_RATIO * entry.payload.size):
                raise _past(f"{_MAX_RATIO} times its packed size")

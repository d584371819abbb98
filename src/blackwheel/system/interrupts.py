"""Makes Ctrl-C and SIGTERM end the command soon, whatever its threads are doing.

What is on disk is safe against a kill at any point, and the reaper ends our children.
"""

import os
import signal
import threading

STATUS = 130
_GRACE = 1.5
_deadline = threading.Timer(_GRACE, os._exit, [STATUS])
_deadline.daemon = True


def _interrupt(*_: object) -> None:
    if _deadline.ident is None:
        _deadline.start()
    raise KeyboardInterrupt


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup's choice stands
            signal.signal(number, _interrupt)


def take_time() -> None:
    """For what the user has asked to run at the end."""
    _deadline.cancel()

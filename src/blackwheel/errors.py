"""The errors that a user can meet, each with its exit status and a next step."""


class BlackwheelError(Exception):
    """A cause and a remedy, one line each."""

    status = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class RefusedError(BlackwheelError):
    """The answer is no: a gate refused, or a build failed."""


class InputError(BlackwheelError):
    """The call or the input is unusable."""

    status = 2


class UnreachableError(InputError):
    """A download failed."""


class NoWheelError(InputError):
    """An index has the package, and no wheel of it that fits."""


class DamagedError(InputError):
    """Bytes that do not hold what they claim to."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Download or build the file again, and check its sha256.")

    def within(self, name: str) -> "DamagedError":
        return DamagedError(f"{name}: {self.cause}")

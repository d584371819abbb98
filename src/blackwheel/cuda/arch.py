"""Compute capabilities, and the ways that people spell them."""

import re
from dataclasses import dataclass

from blackwheel.errors import InputError

_CAPABILITIES = {70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121}
_NUMBER = re.compile(r"(?:sm|compute|cc)?[ _-]?(\d{1,2})[._]?(\d)([af]?)", re.ASCII)
# The cells of nvidia-smi's CSV that name no GPU.
_NO_GPU = re.compile(
    r"(?i)\d|name|index|uuid|compute_cap|driver_version|memory\..*|\d+ MiB|GPU-.*|"
)

DRIVER_CELL = re.compile(r"\b[3-9]\d\d\.\d\d+(?:\.\d+)?\b")

# Matched in order against the lowercased name, with punctuation turned into spaces.
_PRODUCTS = (
    (r"gb ?10|(dgx ?)?spark", 121),
    (r"(rtx ?|^)50[5-9]0(ti|d)?|(rtx ?)?pro ?\d{3,4}d?|rtx ?6000 ?d", 120),
    (r"rtx ?\d{3,4} ?(pro|blackwell)", 120),
    (r"thor", 110),
    (r"g?b ?300", 103),
    (r"g?b ?[12]00", 100),
    (r"g?h ?(100|200|800|20)", 90),
    (r"(rtx ?|^)40[5-9]0(ti|d)?|l ?(4|20|40s?)|ada", 89),
    (r"orin", 87),
    (r"(rtx ?|^)30[5-9]0(ti)?|rtx ?a\d{4}|a ?(2|10g?|16|40)", 86),
    (r"a ?(100|800|30)", 80),
    (r"rtx ?20[6-8]0(ti)?|gtx ?16[56]0(ti)?|t ?4|quadro rtx \d{4}|titan rtx", 75),
    (r"xavier", 72),
    (r"v ?100s?|titan v", 70),
)


@dataclass(frozen=True, order=True)
class Arch:
    """A compute capability. Code may carry the suffix `a` or `f`; a GPU has none."""

    major: int
    minor: int
    suffix: str = ""

    @classmethod
    def from_number(cls, number: int, suffix: str = "") -> "Arch":
        return cls(number // 10, number % 10, suffix)

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    @property
    def gpu(self) -> "Arch":
        return Arch(self.major, self.minor)

    @property
    def dotted(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"

    @property
    def label(self) -> str:
        """The form that local versions and folder names use."""
        return f"sm{self.number}{self.suffix}"

    @property
    def best_target(self) -> str:
        """The `--arch` that turns on all of this GPU's features."""
        return self.gpu.dotted + ("a" if self.major >= 9 else "")

    @property
    def processor(self) -> str | None:
        """The GPUs of Jetsons and Sparks are on an Arm chip."""
        return "aarch64" if self.number in (72, 87, 101, 110, 121) else None

    def build_flags(self, processor: str | None = None) -> str:
        """For `blackwheel build`."""
        is_arm = "aarch64" in (processor, self.processor)
        return f"--arch {self.best_target}" + " --platform aarch64" * is_arm

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


SPARK = Arch(12, 1)
ALL_GPUS = tuple(Arch.from_number(number) for number in sorted(_CAPABILITIES))


def parse_arch(text: str) -> Arch:
    """Read `12.0a`, `sm_120a`, `SM120` or `120`."""
    match = _NUMBER.fullmatch(text.strip().lower())
    if match:
        arch = Arch(int(match[1]), int(match[2]), match[3])
        first_with_suffix = {"": 7, "a": 9, "f": 10}[arch.suffix]
        if arch.number in _CAPABILITIES and arch.major >= first_with_suffix:
            return arch
    known = ", ".join(gpu.dotted for gpu in ALL_GPUS)
    raise InputError(
        f"{text!r} is not a known GPU or arch.",
        f"Give a compute capability, such as sm_120 or 12.0a. Known: {known}.",
    )


def parse_arch_list(text: str) -> tuple[Arch, ...]:
    """Read archs that are separated by `;`, `,` or spaces."""
    parts = [part for part in re.split(r"[;,\s]+", text) if part] or [text]
    return tuple(sorted({parse_arch(part) for part in parts}))


def parse_gpu(text: str) -> Arch:
    """Read an arch in any spelling, or a product name such as `RTX 5090`."""
    words = re.sub(r"[^a-z0-9]+", " ", text.lower()).strip()
    for pattern, number in _PRODUCTS:
        if re.search(rf"\b({pattern})\b", words):
            return Arch.from_number(number)
    return parse_arch(re.sub(r"(?i)\s*\+ptx", "", text)).gpu


def parse_gpus(text: str) -> list[Arch]:
    """Read a list, as people type it or as nvidia-smi prints it. Drivers in it are passed over."""
    gpus: list[Arch] = []
    for line in re.sub(r"(?m)\(UUID:.*?\)|^\s*(GPU \d+:|MIG .*)", "", text).splitlines():
        cells = [cell.strip() for cell in re.split(r"[,;]|\s(?=NVIDIA\b)", line)]
        cells = [c for c in cells if not _NO_GPU.fullmatch(c) and not DRIVER_CELL.fullmatch(c)]
        if len(cells) == 2 and cells[0].startswith("NVIDIA") and re.fullmatch(r"\d+\.\d", cells[1]):
            del cells[0]  # one card's name and capability; the name may be new to us
        for cell in cells:
            words = cell.split()
            is_list = all(_NUMBER.fullmatch(word.lower().removesuffix("+ptx")) for word in words)
            gpus += map(parse_gpu, words if is_list else [cell])
    return gpus or [parse_gpu(text)]

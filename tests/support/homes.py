from pathlib import Path

SHARED = ("downloads", "runtimes", "toolchains", "tools", "uv")


def make_home(folder: Path, shared_with: Path, shared=SHARED) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in shared:
        (shared_with / name).mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to((shared_with / name).resolve())
    return folder

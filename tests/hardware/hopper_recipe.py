"""Writes a copy of the recipe vllm-0.35 for a Hopper card that stands in for a 12.x.

    python tests/hardware/hopper_recipe.py FOLDER
    blackwheel build --recipe FOLDER/hopper.toml --arch 9.0a

The copy has no FlashAttention 3, FlashMLA, Machete or Hopper GEMM, so vLLM takes 12.x's kernels.
"""

import shutil
import sys
from pathlib import Path

import tomlkit

ROOT = Path(__file__).parents[2]


def main(folder):
    recipe = tomlkit.parse((ROOT / "build_recipes/vllm-0.35.toml").read_text())
    vllm = recipe["packages"][0]
    for package in recipe["packages"][:2]:
        name = package["name"]
        shutil.copytree(ROOT / package["patches"], folder / name, dirs_exist_ok=True)
        shutil.copy(Path(__file__).with_name(f"{name}.patch"), folder / name / "9999-hopper.patch")
        package["patches"] = name

    policy = tomlkit.parse((ROOT / "src/blackwheel/packages/vllm/policy.toml").read_text())
    policy["groups"] = [group for group in policy["groups"] if group["gpus"] != "==9.0"]
    (folder / "policy.toml").write_text(tomlkit.dumps(policy))

    take = [
        p for p in vllm["upstream"]["take"] if not p.startswith(("vllm/_flashmla", "vllm/vllm_f"))
    ]
    vllm["upstream"]["take"] = [
        *take,
        "vllm/vllm_flash_attn/*.py",
        "vllm/vllm_flash_attn/_vllm_fa2*",
    ]
    vllm["policy"] = "policy.toml"
    (folder / "hopper.toml").write_text(tomlkit.dumps(recipe))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

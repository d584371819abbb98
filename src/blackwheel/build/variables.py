"""The environment variables that a package's backend runs with."""

import json
import os
from pathlib import Path
from string import Template

from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.errors import InputError
from blackwheel.recipes.recipe import shipped_recipes
from blackwheel.tools.home import home

_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# Nothing else of the user's environment reaches a build, and none of these changes a wheel.
_INHERITED = (
    *("HOME", "USER", "TMPDIR", "SSH_AUTH_SOCK", "CARGO_HOME", "RUSTUP_HOME", "CCACHE_MAXSIZE"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
# nvcc's front end fills gigabytes with small objects. glibc passes over a name that it lacks.
_MALLOC = {
    "hugetlb": 1,
    "top_pad": 64 << 20,
    "mmap_threshold": 32 << 20,
    "trim_threshold": 256 << 20,
    "tcache_count": 1000,
}


def site_folder(package: PackagePlan) -> Path:
    """Where the packages that this one needs are unpacked."""
    return package.folder / "needs"


def deciding(plan: Plan, package: PackagePlan) -> dict[str, str]:
    """The variables that decide what is built. They are part of the compile stage's key."""
    toolchain = plan.toolchain
    archs = [arch.dotted for arch in package.archs]
    variables = {
        "TORCH_CUDA_ARCH_LIST": ";".join(archs),
        "FLASHINFER_CUDA_ARCH_LIST": " ".join(archs),
        "NVCC_THREADS": "1",
        "CMAKE_BUILD_TYPE": "Release",
        "CUDA_HOME": str(toolchain.cuda_home),
        "CC": str(toolchain.cc),
        "CXX": str(toolchain.cxx),
        "CUDAHOSTCXX": str(toolchain.cxx),
        "CMAKE_ARGS": f"-DCUDA_TOOLKIT_ROOT_DIR={toolchain.cuda_root}",
        # GCC 13's C++ library is newer than manylinux_2_28 allows, so it goes in, hidden.
        "LDFLAGS": "-static-libstdc++ -Wl,--exclude-libs,ALL",
        "LANG": "C.UTF-8",
    }
    variables |= {name: os.environ[name] for name in _FLAG_VARIABLES if os.environ.get(name)}
    if package.package.needs:
        variables["PYTHONPATH"] = str(site_folder(package))
    if package.package.set_names:
        variables["BLACKWHEEL_MODULES"] = json.dumps([each.call_json() for each in package.modules])
        variables["BLACKWHEEL_MODULE_SET"] = package.module_set or ""
        is_shipped = plan.path in shipped_recipes().values()
        variables["BLACKWHEEL_RECIPE"] = plan.path.stem if is_shipped else plan.path.name

    names = variables | {
        "source": str(package.source),
        "version": package.version,
        "cuda_root": str(toolchain.cuda_root),
    }
    prebuilt = package.package.prebuilt
    for name, value in (package.package.env | (prebuilt.env if prebuilt else {})).items():
        try:
            variables[name] = Template(value).substitute(names)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{plan.path}: env.{name} of {package.name} cannot be filled in: {error}.",
                "Use $source, $version, $cuda_root or a variable of --plan; $$ is a dollar sign.",
            ) from error
    return variables


def operating(plan: Plan, package: PackagePlan) -> dict[str, str]:
    """The variables that only decide how fast it is built."""
    chosen = deciding(plan, package)
    variables = {
        "MAX_JOBS": str(plan.jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(plan.jobs),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in _MALLOC.items()),
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "CUDA")},
        "CCACHE_DIR": str(home() / "ccache"),
        "CCACHE_BASEDIR": str(home()),
        "CCACHE_NOHASHDIR": "1",
        # uv's hard links touch the ctime of torch's headers while another run reads them.
        "CCACHE_SLOPPINESS": "include_file_ctime",
        "CCACHE_MAXSIZE": os.environ.get("CCACHE_MAXSIZE", "20G"),
        # ccache hashes neither cicc and ptxas nor nvcc's flag variables.
        "CCACHE_COMPILERCHECK": "string:"
        + "|".join([plan.toolchain.digest, *(chosen.get(name, "") for name in _FLAG_VARIABLES)]),
    }
    if remote := plan.request.remote_cache:
        is_url = "://" in remote or remote.startswith("file:")
        variables["CCACHE_REMOTE_STORAGE"] = remote if is_url else f"file:{Path(remote).resolve()}"
    return variables


def environment(plan: Plan, package: PackagePlan) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith(("GIT_SSH", "GIT_SSL", "GIT_CONFIG"))
    }
    ours = (plan.environment / "bin", plan.toolchain.cuda_home / "bin")
    path = os.pathsep.join([*map(str, ours), os.environ.get("PATH", os.defpath)])
    # An unpacked source must not be mistaken for part of a repository around the home.
    fixed = {"PATH": path, "GIT_CEILING_DIRECTORIES": str(package.folder)}
    return inherited | fixed | operating(plan, package) | deciding(plan, package)

"""Downloads by sha256: cached, resumed, retried, and checked before anything uses them."""

import math
import re
import shutil
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from urllib3.exceptions import InsecureRequestWarning

from blackwheel import __version__
from blackwheel.errors import InputError, UnreachableError
from blackwheel.net import settings
from blackwheel.system import files
from blackwheel.system.console import progress, say, size_text
from blackwheel.system.home import home

T = TypeVar("T")
_ATTEMPTS = 6
_TIMEOUT = (15, 180)
_LONGEST_WAIT = 600
_RETRY_STATUS = {408, 429, 500, 502, 503, 504}


def redact(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme in ("file", "") else None


class _Adapter(requests.adapters.HTTPAdapter):
    """Decides on certificates for each host, since a redirect may lead to another."""

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        network = settings.read()
        is_trusted = network.trusts(request.url or "")
        options["verify"] = not is_trusted and network.ca_bundle()
        options["cert"] = network.client_certificate
        with warnings.catch_warnings(action="ignore", category=InsecureRequestWarning):
            return super().send(request, **options)


def get(url: str, headers: dict[str, str], *, stream: bool = False) -> requests.Response:
    headers = {"User-Agent": f"blackwheel/{__version__}", **headers}
    proxy = settings.read().proxy
    proxies = dict.fromkeys(("http", "https"), proxy) if proxy else {}
    with requests.Session() as session:
        session.mount("https://", _Adapter())
        return session.get(url, headers=headers, timeout=_TIMEOUT, stream=stream, proxies=proxies)


def _asked_wait(answer: requests.Response | None) -> float:
    """The seconds that the server's Retry-After asks for."""
    with suppress(urllib3.exceptions.InvalidHeader):
        if answer is not None and (value := answer.headers.get("Retry-After")):
            return min(urllib3.Retry().parse_retry_after(value), _LONGEST_WAIT)
    return 0


def retrying(what: str, attempt: Callable[[], T]) -> T:
    for number in range(_ATTEMPTS):
        try:
            return attempt()
        except requests.RequestException as error:
            if match := re.search(r"certificate verify failed[^(]*", str(error)):
                raise UnreachableError(
                    f"Cannot fetch {what}: the server's {match[0].strip()}.",
                    "Name your CA's file in PIP_CERT, SSL_CERT_FILE or pip's `cert`.",
                ) from None
            if re.search(r"\[SSL\] PEM lib|KEY_VALUES_MISMATCH", str(error)):
                raise UnreachableError(
                    f"Cannot fetch {what}: the client certificate "
                    f"{settings.read().client_certificate} does not load.",
                    "Put the certificate and its key in that one file, both as PEM.",
                ) from None
            answer = error.response if isinstance(error, requests.HTTPError) else None
            final = answer is not None and answer.status_code not in _RETRY_STATUS
            if final or number == _ATTEMPTS - 1:
                raise UnreachableError(
                    redact(f"Cannot fetch {what}: {error}"),
                    "Check the connection and your index settings, and run the command again.",
                ) from None
            wait = max(0.25 * 2**number, _asked_wait(answer))
            how = type(error).__name__ if answer is None else f"status {answer.status_code}"
            say(f"fetching {what} failed ({how}); trying again in {math.ceil(wait)} s")
            time.sleep(wait)
    raise AssertionError("unreachable")


def cached(sha256: str) -> Path | None:
    folder = home() / "downloads" / sha256
    return next((path for path in folder.glob("*") if not path.name.startswith(".")), None)


def download(url: str, filename: str, sha256: str | None) -> Path:
    """The file at `url`. With no hash to go by, it is fetched anew every time."""
    if not re.fullmatch(r"\w[\w.+!-]*", filename) or not re.fullmatch(r"[0-9a-f]*", sha256 or ""):
        raise InputError(f"The index lists {filename!r} with a bad name or hash.", "Fix it.")
    folder = home() / "downloads" / (sha256 or f"unhashed-{files.digest(url)}")
    target, partial = folder / filename, folder / ".partial"
    with files.locked(folder / ".lock", filename):
        if sha256 and target.is_file() and files.sha256_file(target) == sha256:
            return target
        target.unlink(missing_ok=True)
        if not sha256:
            partial.unlink(missing_ok=True)
        # Bytes left by an earlier run may be wrong, so a mismatch after them earns a clean try.
        for _ in range(2 if partial.exists() else 1):
            if source := local_path(url):
                shutil.copyfile(source, partial)
            else:
                retrying(filename, lambda: _resume(url, filename, partial))
            found = files.sha256_file(partial)
            if sha256 in (None, found):
                files.sync(partial)
                return partial.replace(target)
            partial.unlink()
    raise InputError(
        f"{filename} has sha256 {found}, and {sha256} was expected.",
        "Check the pin and the mirror. The download was discarded.",
    )


def verified(sha256: str) -> Path | None:
    """The cached file with this hash, if it is there and whole."""
    path = cached(sha256)
    return path if path and files.sha256_file(path) == sha256 else None


def _resume(url: str, filename: str, partial: Path) -> None:
    done = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with get(url, headers, stream=True) as response, progress(filename[:40]) as update:
        if done and response.status_code == requests.codes.range_not_satisfiable:
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            done = 0
        total = done + int(response.headers.get("Content-Length", 0))
        with partial.open("ab" if done else "wb") as stream:
            for chunk in response.iter_content(1 << 16):
                done += stream.write(chunk)
                update(done / max(total, done), f"{size_text(done)} of {size_text(total)}")

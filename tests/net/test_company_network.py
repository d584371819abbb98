"""What works for pip or uv works for our downloads, and for the uv that we run."""

import os
import ssl
import sys
import time
from pathlib import Path

import pytest
import trustme

from blackwheel.errors import InputError
from blackwheel.net import download, pypi, settings, uv
from support.server import serving
from support.wheels import make_wheel


@pytest.fixture(autouse=True)
def no_settings(tmp_path, empty_home, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "SSL_")) or name.endswith("CA_BUNDLE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A mirror whose certificate comes from the authority in ca.pem."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with serving(context) as server:
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        yield server


def both_can_fetch(server, folder):
    wheel = make_wheel(folder, {"demo.py": ""}, tag="py3-none-any")
    sha256 = server.add(wheel.name, wheel.read_bytes())
    assert pypi.fetch_pinned("demo", "1.0", sha256).name == wheel.name
    lock = f"demo==1.0 --hash=sha256:{sha256}\n"
    uv.make_environment(folder / "env", Path(sys.executable), lock, folder / "log", "uv")
    return any(folder.glob("env/lib/*/site-packages/demo.py"))


def put(monkeypatch, where, text):
    if where.isupper():
        monkeypatch.setenv(where, text)
        return
    Path(where).parent.mkdir(parents=True, exist_ok=True)
    Path(where).write_text(text)
    if where == "pip.conf":
        monkeypatch.setenv("PIP_CONFIG_FILE", where)


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("pip.conf", "[global]\ncert = {ca}"),
        ("pip.conf", "[global]\ntrusted-host =\n  other.invalid\n  127.0.0.1"),
        ("PIP_CERT", "{ca}"),
        ("SSL_CERT_FILE", "{ca}"),
        ("REQUESTS_CA_BUNDLE", "{ca}"),
        ("PIP_TRUSTED_HOST", "127.0.0.1:{port}"),
        ("uv.toml", 'allow-insecure-host = ["127.0.0.1"]'),
    ],
)
def test_a_private_authority(private, tmp_path, monkeypatch, where, text):
    put(monkeypatch, where, text.format(ca=tmp_path / "ca.pem", port=private.server_port))
    assert both_can_fetch(private, tmp_path)


@pytest.mark.parametrize(
    ("where", "text"),
    [("pip.conf", "[global]\nclient-cert = ~/me.pem"), ("SSL_CLIENT_CERT", "{home}/me.pem")],
)
def test_a_client_certificate(tmp_path, monkeypatch, where, text):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "ca.pem"))
    put(monkeypatch, where, text.format(home=tmp_path))
    with serving(context) as server:
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        assert both_can_fetch(server, tmp_path)


@pytest.mark.parametrize("parts", [("certificate",), ("key",), ("certificate", "another key")])
def test_a_client_certificate_that_is_not_whole_is_named(private, tmp_path, monkeypatch, parts):
    mine, other = map(trustme.CA().issue_cert, ("me", "other"))
    pems = {
        "certificate": mine.cert_chain_pems[0],
        "key": mine.private_key_pem,
        "another key": other.private_key_pem,
    }
    (tmp_path / "me.pem").write_bytes(b"".join(pems[part].bytes() for part in parts))
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "me.pem"))
    with pytest.raises(InputError, match=r"client certificate .*me\.pem") as caught:
        pypi.project_files("demo")
    assert "its key" in caught.value.remedy


def test_an_unknown_authority_is_named_at_once(private, monkeypatch):
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1:1")
    with pytest.raises(InputError, match="certificate verify failed") as caught:
        pypi.project_files("demo")
    assert "PIP_CERT" in caught.value.remedy


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("PIP_EXTRA_INDEX_URL", "{url}"),
        ("pip.conf", "[install]\nextra_index_url = {url}"),
        ("UV_INDEX", "ours={url}"),
        ("uv.toml", '[[index]]\nurl = "{url}"'),
        ("config/uv/uv.toml", '[pip]\nextra-index-url = ["{url}"]'),
        ("pyproject.toml", '[[tool.uv.index]]\nname = "ours"\nurl = "{url}"'),
    ],
)
def test_an_extra_index(mirror, tmp_path, monkeypatch, where, text):
    with serving() as main:  # it has the project, and not the version
        older = make_wheel(tmp_path, {}, version="0.9", tag="py3-none-any")
        main.add(older.name, older.read_bytes())
        monkeypatch.setenv("PIP_INDEX_URL", f"{main.url}/simple")
        put(monkeypatch, where, text.format(url=f"{mirror.url}/simple"))
        assert both_can_fetch(mirror, tmp_path)


def test_the_main_index_and_a_login(monkeypatch):
    put(
        monkeypatch, "uv.toml", '[[index]]\nname = "a-b"\nurl = "https://a.invalid"\ndefault = true'
    )
    monkeypatch.setenv("UV_INDEX_A_B_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_A_B_PASSWORD", "p@ss")
    assert settings.read().index == "https://me:p%40ss@a.invalid"
    put(monkeypatch, "pip.conf", "[global]\nindex-url = file:///mirror/100%25\n")
    assert settings.read().index == "file:///mirror/100%25"


def test_retry_after_is_waited_for(mirror, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    sha256, mirror.errors, mirror.retry_after = mirror.add("a", b"a"), 1, "37"
    download.download(f"{mirror.url}/files/a", "a", sha256)
    assert 37 in waits

"""Detects this machine's Debian mirror, and the apt settings that are needed to reach it."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from repro.backends.provision.loopback import redirect_loopback
from repro.model.platform import DEBIAN_RELEASES


@dataclass(frozen=True)
class DebianMirror:
    """A mirror's URL, apt's proxy settings, and the content of apt's auth.conf. All may contain passwords."""

    url: str | None
    apt_settings: tuple[str, ...] = ()
    credentials: bytes = b""


class _AptSource(NamedTuple):
    url: str
    suite: str
    origin: str = ""


def detect_debian_mirror(host_alias: str | None = None) -> DebianMirror:
    """Return the mirror that REPRO_DEBIAN_MIRROR sets, or else apt's. `host_alias` replaces a loopback host."""
    url, settings, credentials = os.environ.get("REPRO_DEBIAN_MIRROR"), [], b""
    if shutil.which("apt-get"):
        url = url or _find_mirror_url()
        settings = _read_output_lines(
            "apt-config", "dump", "--no-empty", "Acquire::http::Proxy", "Acquire::https::Proxy"
        )
        for path in (Path("/etc/apt/auth.conf"), *Path("/etc/apt/auth.conf.d").glob("*.conf")):
            with contextlib.suppress(OSError):
                credentials += path.read_bytes() + b"\n"
    return DebianMirror(
        url and redirect_loopback(url.rstrip("/"), host_alias),
        tuple(redirect_loopback(line, host_alias) for line in settings),
        redirect_loopback(credentials.decode("latin-1"), host_alias).encode("latin-1"),
    )


def _find_mirror_url() -> str | None:
    """Return the URL of the apt source that is Debian's archive. Other vendors reuse Debian's suite names."""
    releases = (*DEBIAN_RELEASES.values(), "stable", "oldstable", "testing", "unstable", "sid")
    sources = _list_main_sources("--no-release-info")
    # apt reports a source's origin only after `apt-get update` has fetched the Release file.
    origins = {(source.url, source.suite): source.origin for source in _list_main_sources()}
    suites = {(source.url, source.suite) for source in sources}
    for url, suite, _ in sources:
        if suite not in releases or not url.startswith("http"):
            continue
        if (url, suite) in origins:
            is_debian = origins[url, suite] == "Debian"
        else:
            is_official = (urlsplit(url).hostname or "").endswith(".debian.org")
            is_debian = is_official or (url, f"{suite}-updates") in suites
        if is_debian:
            return url
    return None


def _list_main_sources(*options: str) -> list[_AptSource]:
    lines = _read_output_lines(
        "apt-get", "indextargets", *options, "--format", "$(COMPONENT) $(REPO_URI) $(RELEASE) $(ORIGIN)"
    )
    field_lists = (line.split(maxsplit=3) for line in lines)
    return [_AptSource(*fields[1:]) for fields in field_lists if len(fields) >= 3 and fields[0] == "main"]


def _read_output_lines(*command: str) -> list[str]:
    return subprocess.run(command, capture_output=True, encoding="utf-8").stdout.splitlines()

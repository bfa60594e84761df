"""libfaketime and compiled locales for host rows. Missing ones are installed into repro's cache, not the system."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from repro.backends.provision.cache_entries import ensure_cache_entry
from repro.errors import ConditionUnavailableError
from repro.model.conditions import Conditions
from repro.store.cache import get_cache_directory

_FAKETIME_DIRECTORIES = ("usr/lib*/*/faketime", "usr/lib*/faketime", "usr/local/lib/faketime")
_LOCALE_SOURCES = "usr/share/i18n"
# The system's package lists may be missing or stale, and only root can update them. Retries would delay a hunt.
_DOWNLOAD_SCRIPT = """
mkdir -p lists/partial
run_apt() { apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=5 "$@"; }
run_private_apt() { run_apt -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Debug::NoLocking=1 "$@"; }
run_apt download "$1" || { run_private_apt update; run_private_apt download "$1"; }
dpkg-deb -x "$1"_*.deb .
rm -rf lists ./*.bin ./*.deb
"""


def needs_compiled_locale(conditions: Conditions) -> bool:
    """Return whether `conditions` set a locale that is not built into the C library."""
    return "_" in conditions.get("locale", "")


def make_localedef_command(locale: str, destination: str) -> list[str]:
    """Return the command that compiles `locale`, such as de_DE.UTF-8, to the name or path `destination`."""
    name, _, modifier = locale.partition("@")
    language, _, encoding = name.partition(".")
    charmap = re.sub(
        r"^(UTF|ISO)-?(8859)?-?", lambda match: "-".join(filter(None, match.groups())) + "-", encoding.upper()
    )
    return ["localedef", "-i", language + (modifier and f"@{modifier}"), "-f", charmap, destination]


def ensure_faketime_library() -> str:
    """Return the path of libfaketime, downloading the library if it is not installed."""
    return str(
        _find_faketime_library(Path("/"))
        or _find_faketime_library(_ensure_debian_package("libfaketime", "date"))
    )


def _find_faketime_library(root: Path) -> Path | None:
    return next(
        (path for pattern in _FAKETIME_DIRECTORIES for path in root.glob(f"{pattern}/libfaketimeMT.so.1")),
        None,
    )


def ensure_compiled_locale(locale: str) -> str:
    """Compile `locale` if it is not cached, and return the value for LOCPATH."""
    directory = get_cache_directory("tools") / "locales" / locale

    def compile_locale() -> None:
        has_sources = Path("/", _LOCALE_SOURCES, "locales").is_dir()
        source_directory = (
            Path("/") if has_sources else _ensure_debian_package("locales", "locale")
        ) / _LOCALE_SOURCES
        command = ["env", f"I18NPATH={source_directory}", *make_localedef_command(locale, str(directory))]
        _run_command(command, directory.parent, "locale", f"{locale} cannot be compiled")

    return str(ensure_cache_entry(directory, compile_locale).parent)


def _ensure_debian_package(package: str, condition: str) -> Path:
    """Return a cached directory with the files of `package`, which `condition` needs."""
    if sys.platform != "linux" or shutil.which("apt-get") is None:
        raise ConditionUnavailableError(condition, f"{package} is not installed")
    directory = get_cache_directory("tools") / f"debian-{package}"
    command = ["sh", "-ec", _DOWNLOAD_SCRIPT, "sh", package]
    message = f"{package} is not installed, and cannot be downloaded"
    return ensure_cache_entry(directory, lambda: _run_command(command, directory, condition, message))


def _run_command(command: list[str], directory: Path, condition: str, error_message: str) -> None:
    process = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if process.returncode != 0:
        raise ConditionUnavailableError(condition, f"{error_message}\n{process.stderr.strip()[-300:]}")

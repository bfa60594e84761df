"""Gives a build step the host's index, mirror, proxy and certificate settings, and removes them afterward."""

import contextlib
import re
from collections.abc import Iterator

from repro.backends.provision.debian_mirror import detect_debian_mirror
from repro.backends.provision.index_settings import find_certificate_bundle, get_index_variables
from repro.backends.provision.target import BuildTarget
from repro.resources import RECIPES_DIRECTORY

DOWNLOADS_DIRECTORY = "/var/cache/repro"
_SETTINGS_DIRECTORY = "/tmp/repro-build"
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)


@contextlib.contextmanager
def inject_network_settings(target: BuildTarget) -> Iterator[dict[str, str]]:
    """Configure `target` until the block ends, and yield the variables that the step's commands need."""
    mirror, ca_bundle_path = detect_debian_mirror(target.host_alias), find_certificate_bundle()
    apt_settings = [*mirror.apt_settings, f'Dir::Etc::netrc "{_SETTINGS_DIRECTORY}/auth.conf";']
    files = {f"{_SETTINGS_DIRECTORY}/auth.conf": mirror.credentials}
    env = get_index_variables(target.host_alias) | {
        "APT_CONFIG": f"{_SETTINGS_DIRECTORY}/apt.conf",
        "DEBIAN_FRONTEND": "noninteractive",
        "UV_CACHE_DIR": f"{DOWNLOADS_DIRECTORY}/uv",
        "UV_LINK_MODE": "copy",
        "UV_PYTHON_DOWNLOADS": "never",
        "PIP_CACHE_DIR": f"{DOWNLOADS_DIRECTORY}/pip",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    if ca_bundle_path is not None:
        files[f"{_SETTINGS_DIRECTORY}/certificates.pem"] = ca_bundle_path.read_bytes()
        env |= dict.fromkeys(_CERTIFICATE_VARIABLES, f"{_SETTINGS_DIRECTORY}/certificates.pem")
        apt_settings.append(f'Acquire::https::CaInfo "{_SETTINGS_DIRECTORY}/certificates.pem";')
    target.write_files(files | {f"{_SETTINGS_DIRECTORY}/apt.conf": "\n".join([*apt_settings, ""]).encode()})
    target.check_script(
        (RECIPES_DIRECTORY / "base/configure-apt.sh").read_text(),
        {
            "SETTINGS_DIRECTORY": _SETTINGS_DIRECTORY,
            "MIRROR": re.sub(r"[#&\\]", r"\\\g<0>", mirror.url or ""),
        },
    )
    yield env
    target.check_script(f". {_SETTINGS_DIRECTORY}/undo.sh; rm -rf {_SETTINGS_DIRECTORY}")

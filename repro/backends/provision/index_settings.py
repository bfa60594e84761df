"""The host's package index, proxy and certificate settings, in the form that pip and uv read."""

import configparser
import os
import sys
import tomllib
from pathlib import Path

from platformdirs import site_config_path, user_config_path

from repro.backends.provision.loopback import redirect_loopback_variables

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy")
_UV_SETTINGS = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INSECURE_HOST", "UV_HTTP_TIMEOUT")
# uv reads none of pip's settings.
_PIP_TO_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
}


def _read_pip_settings() -> dict[str, str]:
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    # In pip's order: later files take precedence.
    files = [
        site_config_path("pip", appauthor=False) / name,
        Path("/etc", name),
        Path.home() / ".pip" / name,
        Path.home() / ".config/pip" / name,
        user_config_path("pip", appauthor=False, roaming=True) / name,
        Path(sys.prefix, name),
        Path(os.environ.get("PIP_CONFIG_FILE", os.devnull)),
    ]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read(files, encoding="utf-8-sig")
    settings = {
        key.replace("_", "-"): " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
    overrides = {
        key[4:].lower().replace("_", "-"): value
        for key, value in os.environ.items()
        if key.startswith("PIP_")
    }
    return settings | overrides


def _read_uv_default_index() -> dict[str, str]:
    path = Path(
        os.environ.get("UV_CONFIG_FILE")
        or Path(
            os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config",
            "uv/uv.toml",
        )
    )
    settings = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    urls = [
        settings.get("index-url"),
        *(index["url"] for index in settings.get("index", ()) if index.get("default")),
    ]
    return {"UV_INDEX_URL": url} if (url := urls[-1]) else {}


def get_proxy_variables() -> dict[str, str]:
    """Return this process's proxy variables, each in lowercase and in uppercase."""
    return {
        cased_name: value
        for name in _PROXY_VARIABLES
        if (value := os.environ.get(name) or os.environ.get(name.upper()))
        for cased_name in (name, name.upper())
    }


def get_index_variables(host_alias: str | None = None) -> dict[str, str]:
    """Return the index, proxy and certificate variables, with `host_alias`, if given, in place of a loopback host.

    The values may contain credentials, and must not be stored.
    """
    pip_settings, variables = _read_pip_settings(), get_proxy_variables()
    for setting, uv_name in _PIP_TO_UV.items():
        if pip_settings.get(setting):
            variables[uv_name] = variables["PIP_" + setting.upper().replace("-", "_")] = pip_settings[setting]
    if ca_bundle_path := find_certificate_bundle():
        variables["SSL_CERT_FILE"] = str(ca_bundle_path)
    variables |= _read_uv_default_index()
    variables |= {name: value for name, value in os.environ.items() if name.startswith(_UV_SETTINGS)}
    return redirect_loopback_variables(variables, host_alias)


def find_certificate_bundle() -> Path | None:
    """Return the path of the CA bundle that pip or the environment configures, or else of the system CA bundle."""
    names = (
        _read_pip_settings().get("cert"),
        *map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
    )
    # A private certificate authority is usually added to the system CA bundle.
    paths = (
        Path(name)
        for name in (*names, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
        if name
    )
    return next((path for path in paths if path.is_file()), None)

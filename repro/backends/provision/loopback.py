"""Redirects settings that name this machine's loopback interface, for builds that run in a virtual machine."""

import re
from collections.abc import Mapping

# A host begins a word, or follows the scheme or the credentials of a URL.
_LOOPBACK_HOST = re.compile(
    r'(?:(?<![^\s@"])|(?<=://))(?:localhost|127(?:\.\d+){3}|\[::1\])(?=(?::\d+)?(?:[\s/"]|$))', re.IGNORECASE
)


def redirect_loopback(text: str, host_alias: str | None) -> str:
    """Return `text` with `host_alias` in place of each loopback host, or unchanged if `host_alias` is None."""
    return _LOOPBACK_HOST.sub(host_alias, text) if host_alias else text


def redirect_loopback_variables(variables: Mapping[str, str], host_alias: str | None) -> dict[str, str]:
    """Return the proxy and index `variables` with `host_alias` in place of each loopback host."""
    redirected = dict(variables)
    for name, value in variables.items():
        if name.lower() == "no_proxy":
            # The build's own loopback interface must still bypass the proxy.
            if host_alias and any(_LOOPBACK_HOST.match(host.strip()) for host in value.split(",")):
                redirected[name] = f"{value},{host_alias}"
        elif name.lower().endswith(("_proxy", "_url", "_index", "_host")):
            redirected[name] = redirect_loopback(value, host_alias)
    # pip accepts plain HTTP from a loopback host, but from another host only if that is trusted.
    if any(redirected.get(name) != variables.get(name) for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")):
        redirected["PIP_TRUSTED_HOST"] = f"{redirected.get('PIP_TRUSTED_HOST', '')} {host_alias}".strip()
    return redirected

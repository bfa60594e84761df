"""Applies the conditions that need container options or root. The worker applies the others."""

import shlex
from typing import Any

from repro.backends.provision.host_tools import make_localedef_command, needs_compiled_locale
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY
from repro.backends.provision.toolchains.python import PYTHON
from repro.model.condition_spec import CPU_PERIOD_MICROSECONDS, ResourceLimit
from repro.model.conditions import UNRESOLVABLE_HOSTNAME, Conditions, get_resource_limits
from repro.worker import isolated_network


def get_container_options(conditions: Conditions, is_wine: bool) -> dict[str, Any]:
    """Return the keyword arguments of `Container` for `conditions`."""
    options: dict[str, Any] = {}
    for limit, (_, value) in get_resource_limits(conditions).items():
        if limit is ResourceLimit.CPU_QUOTA:
            options |= {"cpu_period": CPU_PERIOD_MICROSECONDS, "cpu_quota": value}
        else:
            # Without memswap_limit, the container could use the same amount of swap in addition.
            options |= {"mem_limit": value, "memswap_limit": value}
    if "cpus" in conditions and is_wine:
        options["cpuset_cpus"] = f"0-{int(conditions['cpus']) - 1}"
    if "network" in conditions:
        options["network_mode"] = "none"
    if conditions.get("network") == "isolated":
        # Docker's internal networks have no default route, so the container configures its own namespace.
        options["cap_add"] = ["NET_ADMIN"]
    if "hostname" in conditions:
        options["hostname"] = UNRESOLVABLE_HOSTNAME
    return options


def build_startup_script(conditions: Conditions) -> str:
    """Return the script, possibly empty, that applies `conditions` in a new container before any worker starts."""
    lines = []
    is_isolated = conditions.get("network") == "isolated"
    if is_isolated:
        lines.append(f"{PYTHON} -I {REPRO_DIRECTORY}/repro/worker/isolated_network.py")
    # Docker adds the container's name to /etc/hosts, but only if the container has a network.
    if "hostname" in conditions:
        lines.append(f'hosts=$(grep -vF {UNRESOLVABLE_HOSTNAME} /etc/hosts); echo "$hosts" > /etc/hosts')
    elif "network" in conditions:
        address = isolated_network.ADDRESS if is_isolated else "127.0.1.1"
        lines.append(f'echo "{address} $(cat /etc/hostname)" >> /etc/hosts')
    # The worker reports a locale or a user that does not exist, so errors are ignored here.
    if needs_compiled_locale(conditions):
        lines.append(
            shlex.join(make_localedef_command(conditions["locale"], conditions["locale"])) + " || true"
        )
    if "user" in conditions:
        # As on a CI runner, the user owns the checkout.
        lines.append(f"chown -hR {shlex.quote(conditions['user'])} {WORK_DIRECTORY} || true")
    return "\n".join(lines)

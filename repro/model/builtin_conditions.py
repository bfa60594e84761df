"""The built-in conditions that control how an attempt runs. `versions` has those that select software."""

import datetime
import re

from repro.errors import format_suggestion
from repro.model import value_parsers
from repro.model.condition_spec import CPU_PERIOD_MICROSECONDS, ConditionSpec, ResourceLimit
from repro.model.versions import make_choice_parser, make_pattern_parser

SEED, IMPORT_SEED, HASH_SEED = "seed", "import-seed", "hashseed"
_BYTES_PER_UNIT = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_MIN_MEMORY_BYTES = 32 << 20
_THREAD_POOLS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "BLIS_NUM", "NUMEXPR_NUM", "VECLIB_MAXIMUM")
_BASELINE_ISA_VARIABLES = {
    # An empty list. An empty string would enable all features.
    "NPY_ENABLE_CPU_FEATURES": ",",
    "OPENBLAS_CORETYPE": "Nehalem",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    "ATEN_CPU_CAPABILITY": "default",
    "DOTNET_EnableAVX": "0",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX2,-AVX,-FMA",
}
# glibc does not perturb memory that passes through its per-thread cache.
_MALLOC_VARIABLES = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
# By default, Python coerces the C locale to UTF-8.
_LOCALE_VARIABLES = {"LANGUAGE": "", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}
# One list for `date` and `locale`, so that they share an image layer.
_DATE_AND_LOCALE_PACKAGES = ("libfaketime", "locales")
_PERMISSION_ERROR = "(?i)Permission denied|PermissionError|readonly|Access to the path"


def _parse_seed(value: str) -> str:
    return str(value_parsers.parse_integer(value, 0, 2**32 - 1))


def _parse_count(value: str) -> str:
    return str(value_parsers.parse_integer(value, 1, 4096))


def _parse_cpu_quota(value: str) -> str:
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,3}", value) or float(value) < 0.01:
        raise ValueError("a number of CPUs of at least 0.01, such as 0.5")
    return f"{float(value):g}"


def _to_byte_count(size: str) -> int:
    return int(float(size[:-1]) * _BYTES_PER_UNIT[size[-1]])


def _parse_memory_size(value: str) -> str:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([KMG])(?:I?B)?", value.upper())
    if not match or _to_byte_count(match[1] + match[2]) < _MIN_MEMORY_BYTES:
        raise ValueError("a size of at least 32M, such as 512M or 2G")
    return match[1] + match[2]


def _parse_time_zone(value: str) -> str:
    import zoneinfo

    # The set is empty on Windows.
    zones = zoneinfo.available_timezones()
    if not re.fullmatch(r"[\w+/-]+", value) or (zones and value not in zones):
        suggestion = format_suggestion(value, zones).strip()
        raise ValueError(f"a time zone such as Pacific/Kiritimati{suggestion and f' ({suggestion})'}")
    return value


def _parse_local_time(value: str) -> str:
    try:
        time = datetime.datetime.fromisoformat(value)
    except ValueError:
        time = None
    if time is None or time.tzinfo is not None or time.year <= 1970:
        raise ValueError("a local time after 1970, such as 2028-02-29T23:59:58")
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")


def make_variable_spec(name: str) -> ConditionSpec:
    """Return the spec of the condition `name`, which has the form env.VARIABLE."""
    return ConditionSpec(
        name,
        str,
        lambda value: {name.removeprefix("env."): value},
        can_enable_tests=True,
        combined_hunt_values={4: "true"} if name == "env.CI" else {},
    )


# A hunt's condition set lists its conditions in this order.
RUNTIME_CONDITIONS = (
    ConditionSpec(SEED, _parse_seed, requires_seeding=True),
    ConditionSpec(IMPORT_SEED, _parse_seed, requires_seeding=True),
    ConditionSpec(HASH_SEED, _parse_seed, lambda value: {"PYTHONHASHSEED": value}),
    ConditionSpec(
        "tz",
        _parse_time_zone,
        lambda value: {"TZ": value},
        combined_hunt_values=dict(
            enumerate(("Pacific/Kiritimati", "America/Los_Angeles", "Pacific/Pago_Pago", "Asia/Kathmandu"))
        ),
    ),
    ConditionSpec(
        "locale",
        make_pattern_parser(
            r"C|POSIX|C\.UTF-8|[a-z]{2,3}_[A-Z]{2}\.[\w-]+(@\w+)?",
            "C, or a locale name with its encoding, such as de_DE.UTF-8",
        ),
        lambda value: {"LC_ALL": value, "LANG": value, **_LOCALE_VARIABLES},
        lambda value: _DATE_AND_LOCALE_PACKAGES if "_" in value else (),
        combined_hunt_values=dict(enumerate(("C", "de_DE.UTF-8", "en_US.ISO-8859-1", "tr_TR.UTF-8"))),
    ),
    ConditionSpec(
        "date",
        _parse_local_time,
        get_packages=lambda value: _DATE_AND_LOCALE_PACKAGES,
        combined_hunt_values={
            1: "{distant_year}-07-31T12:00:00",
            2: "{next_year}-12-31T23:59:59.950",
            3: "{leap_year}-02-29T23:59:59",
            4: "{next_year}-01-01T00:00:30",
        },
        # A test that compares file times with the clock fails on any fake date.
        get_neutral_value=lambda today: f"{today - datetime.timedelta(days=7)}T12:00:00",
    ),
    ConditionSpec("cpus", _parse_count, combined_hunt_values={0: "1"}),
    ConditionSpec("hostname", make_choice_parser("unresolvable"), combined_hunt_values={0: "unresolvable"}),
    ConditionSpec(
        "threads",
        _parse_count,
        lambda value: {f"{pool}_THREADS": value for pool in _THREAD_POOLS},
        combined_hunt_values={1: "8", 2: "1"},
        slows_execution=lambda conditions: "cpus" in conditions,
    ),
    ConditionSpec(
        "isa",
        make_choice_parser("baseline"),
        lambda value: _BASELINE_ISA_VARIABLES,
        combined_hunt_values={3: "baseline"},
    ),
    ConditionSpec(
        "malloc",
        make_choice_parser("perturb"),
        lambda value: _MALLOC_VARIABLES,
        combined_hunt_values={0: "perturb"},
    ),
    # Control attempts keep `network`, since the user may rely on the isolation.
    ConditionSpec(
        "network",
        make_choice_parser("none", "isolated"),
        is_environment=True,
        combined_hunt_values={4: "none"},
    ),
    make_variable_spec("env.CI"),
    ConditionSpec(
        "memory",
        _parse_memory_size,
        resource_limit=(ResourceLimit.MEMORY_BYTES, _to_byte_count),
        combined_hunt_values={4: "1G"},
        is_induced_failure=lambda failure: failure.is_before_test and failure.signature == "out of memory",
    ),
    ConditionSpec(
        "user",
        make_pattern_parser(r"[a-z_][\w-]*", "a user name, such as nobody"),
        hunt_values=("nobody",),
        # On the host, the checkout still belongs to its original owner.
        is_induced_failure=lambda failure: (
            failure.is_host and bool(re.search(_PERMISSION_ERROR, failure.message))
        ),
    ),
    ConditionSpec(
        "cpu-quota",
        _parse_cpu_quota,
        resource_limit=(ResourceLimit.CPU_QUOTA, lambda value: round(float(value) * CPU_PERIOD_MICROSECONDS)),
        slows_execution=lambda conditions: True,
    ),
    ConditionSpec(
        "load", make_choice_parser("cpu"), is_exclusive=True, slows_execution=lambda conditions: True
    ),
)

"""Each condition takes effect inside the attempt, on the host and in a container."""

import os

import pytest
from harness import NATIVE, NATIVE_ARCH, SERIAL_FRESH, get_notes, get_outcomes

pytestmark = pytest.mark.needs("linux")
NEEDS_DOCKER = pytest.mark.needs("docker")
IMPORTS = "import ctypes, datetime, locale, os, pwd, socket, subprocess, sys, time, pytest\n"
# The loop consumes a fixed amount of CPU time, because a fast machine would finish a fixed computation within one time slice.
SLOWDOWN_ASSERTION = "a, b = time.monotonic(), time.process_time(); any(now > b + {0} for now in iter(time.process_time, None)); assert time.monotonic() - a > 3 * {0}"
# Each condition, mapped to a test body that passes only if the condition is applied.
ASSERTIONS = {
    "cpus=1": "assert len(os.sched_getaffinity(0)) == 1",
    "cpu-quota=0.2": SLOWDOWN_ASSERTION.format(0.3),
    "threads=3": "assert ctypes.CDLL('libgomp.so.1').omp_get_max_threads() == 3",
    "isa=baseline": "assert 'x86-64-v3 (supported' not in subprocess.getoutput('/lib64/ld-linux-x86-64.so.2 --help')",
    "memory=200M": "assert subprocess.call([sys.executable, '-c', 'b\"x\" * (400 << 20)']) == -9",
    "load=cpu": SLOWDOWN_ASSERTION.format(0.1),
    "network=none": "assert not open('/proc/net/route').readlines()[1:]; socket.create_server(('127.0.0.1', 0))",
    "tz=Pacific/Kiritimati": "assert time.timezone == -14 * 3600",
    "locale=C": "assert (sys.getfilesystemencoding(), locale.getpreferredencoding()) == ('ascii', 'ANSI_X3.4-1968')",
    "locale=de_DE.ISO-8859-1": "locale.setlocale(locale.LC_ALL, ''); assert (locale.str(0.5), locale.getpreferredencoding()) == ('0,5', 'ISO-8859-1')",
    "date=2040-02-29T23:59:59.500": "assert datetime.date.today().day == 29; time.sleep(0.6); assert subprocess.getoutput('date +%F') == '2040-03-01'",
    "user=nobody": "assert pwd.getpwuid(os.getuid()).pw_name == 'nobody'; open(os.path.expanduser('~/file'), 'w')",
    "malloc=perturb": "c = ctypes.CDLL(None); c.malloc.restype = ctypes.c_void_p; assert ctypes.string_at(c.malloc(64), 64) == b'Z' * 64",
    "hashseed=3": "assert sys.flags.hash_randomization and os.environ['PYTHONHASHSEED'] == '3'",
    "seed=7": "import random; assert random.random() == random.Random(7).random()",
    "env.A=b c": "assert os.environ['A'] == 'b c'",
}


# These conditions only set variables or seeds, identically on every backend.
BACKEND_INDEPENDENT_PREFIXES = ("threads=", "isa=", "locale=C", "malloc=", "hashseed=", "seed=")
CONTAINER_CASES = [
    pytest.param(
        NATIVE,
        condition,
        marks=[
            NEEDS_DOCKER,
            *([pytest.mark.long] if condition.startswith(BACKEND_INDEPENDENT_PREFIXES) else []),
        ],
    )
    for condition in ASSERTIONS
]


@pytest.mark.parametrize(
    ("backend", "condition"), [*(("host", condition) for condition in ASSERTIONS), *CONTAINER_CASES]
)
def test_condition_takes_effect(project, backend, condition):
    if condition.startswith("isa") and NATIVE_ARCH != "amd64":
        pytest.skip("isa applies only to amd64")
    project.write_file("test_a.py", f"{IMPORTS}def test_a(): {ASSERTIONS[condition]}")
    result = project.run_json(
        "test_a.py", "-p", backend, "-c", condition, "-n", "2", "-j", "1", "--isolation", "fork"
    )
    if backend == "host" and f"condition {condition.partition('=')[0]} is unavailable" in get_notes(
        result.row
    ):
        assert result.exit_code == 3
        # On any machine, the checkout is in a directory that only its owner can enter.
        if condition.startswith("user"):
            return
        (pytest.fail if os.environ.get("REPRO_TEST_EVERYTHING") else pytest.skip)(get_notes(result.row))
    details = result.data["groups"] or get_notes(result.row)
    assert (get_outcomes(result.row), result.row["set_aside"]) == ({"passed": 2}, 0), details


def test_load_runs_busy_loops_on_every_cpu(project):
    project.write_file(
        "test_a.py",
        """
        import os, psutil
        def test_a():
            worker = psutil.Process().parent()
            loops = [child.cpu_affinity() for child in worker.children() if child.name() == "sh"]
            assert sorted(loops) == sorted([[cpu] for cpu in os.sched_getaffinity(0)] * 8)
        """,
    )
    result = project.run_json("test_a.py", "-c", "load=cpu", "-n", "1", *SERIAL_FRESH)
    assert get_outcomes(result.row) == {"passed": 1}, result.data["groups"]


@pytest.mark.parametrize("backend", ["host", pytest.param(NATIVE, marks=NEEDS_DOCKER)])
def test_hostname_is_unresolvable_only_with_the_hostname_condition(project, backend):
    arguments = ("--command", "getent hosts $(uname -n)", "-p", backend, "-c", "network=none", "-n", "1")
    unresolvable_result = project.run_json(*arguments, "-c", "hostname=unresolvable")
    if "is unavailable" in get_notes(unresolvable_result.row):
        pytest.skip(get_notes(unresolvable_result.row))
    assert get_outcomes(unresolvable_result.row) == {"failed": 1}
    assert backend == "host" or get_outcomes(project.run_json(*arguments).row) == {"passed": 1}


def test_each_command_attempt_starts_at_the_date_in_its_time_zone(project):
    command = "test $(date +%FT%H:%M%z) = 2040-01-01T00:00+1400"
    result = project.run_json(
        "--command", command, "-c", "date=2040-01-01", "-c", "tz=Pacific/Kiritimati", "-n", "2", *SERIAL_FRESH
    )
    if "is unavailable" in get_notes(result.row):
        pytest.skip(get_notes(result.row))
    assert get_outcomes(result.row) == {"passed": 2}


@pytest.mark.parametrize(
    ("condition", "expected_text"),
    [
        ("cpus=4096", "cpus is unavailable"),
        ("user=no-such-one", "no-such-one does not exist"),
        ("seed=1", "only in pytest tests"),
    ],
)
def test_unavailable_condition_is_reported(project, condition, expected_text):
    result = project.run_json("--command", "true", "-c", condition)
    assert result.exit_code == 3
    assert expected_text in get_notes(result.row)


@pytest.mark.parametrize(
    ("condition", "expected_text"),
    [
        ("tz=Pacific/Kiritimat", "Kiritimati"),
        ("memory=512", "512M"),
        ("date=tomorrow", "2028-02-29"),
        ("locale=de", "de_DE"),
        ("cpu=1", "cpus"),
    ],
)
def test_invalid_condition_is_a_usage_error(project, condition, expected_text):
    result = project.run_json("--command", "true", "-c", condition)
    assert result.exit_code == 2
    assert expected_text in result.stderr

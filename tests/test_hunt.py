"""A hunt reports the minimal true cause, and never a false one."""

import getpass
import re

import pytest
from harness import NATIVE, REPOSITORY_ROOT, SERIAL_FRESH, WINDOWS

pytestmark = pytest.mark.needs("linux")
PASSING_TESTS = "".join(f"def test_filler_{index}(): pass\n" for index in range(12))
# A hunt ends as soon as it has confirmed a cause, so a long budget does not increase the test duration.
LONG_BUDGET = ("--budget", "400")
# Pinning the user prevents the hunt from trying the `user` condition in a container.
CURRENT_USER = ("-c", f"user={getpass.getuser()}")


def run_hunt(project, source, *arguments, **extra_files):
    project.write_file(
        "tests/test_a.py", f"import datetime, os, random, sys, threading, time\nstate = set()\n{source}"
    )
    for name, text in extra_files.items():
        project.write_file(f"tests/{name}.py", text)
    return project.run_json("hunt", "tests/test_a.py::test_target", *(arguments or LONG_BUDGET))


def get_cause_fields(cause):
    return {key: value for key in ("conditions", "before", "beside", "collect") if (value := cause[key])}


def test_hunt_finds_a_polluter_whose_state_a_later_test_resets(project):
    source = f"def test_dirty(): state.add(1)\n{PASSING_TESTS}def test_clean(): state.clear()\ndef test_crash(): os.abort()\ndef test_target(): assert not state"
    result = run_hunt(project, source)
    assert (result.exit_code, get_cause_fields(result.data["cause"])) == (
        1,
        {"before": ["tests/test_a.py::test_dirty"]},
    )
    assert (
        project.run_printed_command(result.data["cause"]["command"], "-n 2", *SERIAL_FRESH).row["failures"]
        == 2
    )
    assert "test_dirty: 5/5" in project.run_text("report", result.data["run"]).stdout


def test_hunt_finds_two_polluters_of_an_intermittent_failure(project):
    source = f"def test_one(): state.add(1)\n{PASSING_TESTS}def test_two(): state.add(2)\ndef test_target(): assert len(state) < 2 or os.urandom(1)[0] < 50"
    assert sorted(run_hunt(project, source).data["cause"]["before"]) == [
        "tests/test_a.py::test_one",
        "tests/test_a.py::test_two",
    ]


def test_hunt_finds_a_polluting_import_and_runs_no_deselected_test(project):
    project.write_file("pytest.ini", "[pytest]\naddopts = -m 'not online'\nmarkers = online")
    online_test_source = "import pytest\n@pytest.mark.online\ndef test_online(): open('ran', 'w')\n"
    result = run_hunt(
        project,
        f"{online_test_source}def test_target(): assert 'B' not in os.environ",
        test_b="import os\nos.environ['B'] = '1'\ndef test_b(): pass",
        test_c=online_test_source,
    )
    assert get_cause_fields(result.data["cause"]) == {"collect": "tests/test_b.py"}
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("assertion", "condition"), [("time.timezone != -14 * 3600", "tz"), ("True", "locale")]
)
def test_condition_that_breaks_the_import_does_not_mask_other_conditions(project, assertion, condition):
    source = f"'é'.encode(sys.getfilesystemencoding())\ndef test_target(): assert {assertion}"
    assert list(run_hunt(project, source).data["cause"]["conditions"]) == [condition]


def test_hunt_finds_two_conditions_that_are_both_required(project):
    result = run_hunt(
        project,
        "def test_target(): assert time.timezone >= 0 or sys.getfilesystemencoding() == 'utf-8'",
        *LONG_BUDGET,
        "-c",
        "env.TZDIR=/usr/share/zoneinfo",
    )
    assert result.data["cause"]["conditions"] == {
        "env.TZDIR": "/usr/share/zoneinfo",
        "tz": "Pacific/Kiritimati",
        "locale": "C",
    }


@pytest.mark.parametrize(
    ("body", "seed_name"), [("random.random() > 0.3", "seed"), ("hash('a') % 3", "hashseed")]
)
def test_random_failure_is_attributed_to_a_seed_and_not_to_a_condition(project, body, seed_name):
    cause = run_hunt(project, f"{PASSING_TESTS}def test_target(): assert {body}").data["cause"]
    assert (cause["kind"], list(cause["conditions"]), cause["before"]) == ("chance", [seed_name], [])
    assert cause["with"]["failures"] == cause["with"]["attempts"]


def test_random_failure_without_a_seed_has_a_rate_and_no_cause(project):
    result = run_hunt(project, "def test_target(): assert os.urandom(1)[0] > 60")
    assert (result.exit_code, result.data["cause"]) == (1, None)
    assert "fails at random" in result.data["answer"]


def test_hunt_ignores_failures_induced_by_its_trials(project):
    source = """
def test_target(monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_SETTING", "a")
    (tmp_path / "new").touch()
    time.sleep(0.01)
    assert os.environ["TEST_SETTING"] == "a"
    assert abs((tmp_path / "new").stat().st_mtime - time.time()) < 600

def test_other(monkeypatch): os.environ["TEST_SETTING"] = "b"
"""
    result = run_hunt(project, source, "--budget", "40", *CURRENT_USER)
    assert (result.exit_code, result.data["cause"], result.data["groups"]) == (0, None, [])
    assert any("so the failure rate is under" in line for line in result.data["tried"])


def test_like_option_excludes_non_matching_failures(project):
    source = "def test_target():\n    assert not state, 'polluted'\n    assert time.timezone >= 0, 'the zone is east of Greenwich'\ndef test_dirty(): state.add(1)"
    project.write_file("ci.log", "2027-01-01T00:00:00Z E   AssertionError: the zone is east of Greenwich\r\n")
    result = run_hunt(project, source, *LONG_BUDGET, "--like", "ci.log")
    assert list(result.data["cause"]["conditions"]) == ["tz"]
    assert result.data["unlike"] == ["AssertionError at tests/test_a.py:4 in test_target"]


def test_good_and_bad_package_lists_are_bisected_to_one_release(project):
    project.write_file(
        "good.txt", "2027-01-01T00:00:00Z Successfully installed idna-3.6 pip-24.0 six-1.12.0\n"
    )
    result = run_hunt(
        project,
        "import six\ndef test_target(): assert six.__version__ < '1.15'",
        *LONG_BUDGET,
        "--good",
        "good.txt",
        "--bad",
        project.write_file("bad.txt", "six==1.17.0\nidna==3.7  # frozen\n"),
    )
    assert result.data["cause"]["conditions"] == {"package.six": "1.15.0"}
    assert "with package.six=1.14.0" in result.data["answer"]


def test_selector_that_matches_several_tests_is_a_usage_error(project):
    project.write_file("test_a.py", PASSING_TESTS)
    result = project.run_json("hunt", "test_a.py", "--budget", "1")
    assert (result.exit_code, "a hunt takes one test, but the selection matches 12" in result.stderr) == (
        2,
        True,
    )
    assert re.findall(r"test_a.py::test_filler_(\d+)", result.stderr) == [str(index) for index in range(12)]


@pytest.mark.long
@pytest.mark.needs("docker")
def test_hostname_example_is_hunted_and_its_fix_is_verified(project):
    project.copy_directory(REPOSITORY_ROOT / "examples/gtest_hostname")
    # Without a network, DNS queries stay inside the container.
    cause = project.run_json(
        "hunt", "-p", NATIVE, "-c", "network=none", *LONG_BUDGET, "--out", "hunt-run"
    ).data["cause"]
    assert (cause["conditions"], cause["signature"]) == (
        {"network": "none", "hostname": "unresolvable"},
        "SIGSEGV in Tracker::HostAddress",
    )
    assert project.run_json("verify", "hunt-run").data["verdict"] == "still-fails"
    project.run_shell("""sed -i 's/return inet_ntoa/if (!host) return "127.0.0.1"; &/' tracker_test.cc""")
    assert project.run_json("verify", "hunt-run").data["verdict"] == "fixed"


@pytest.mark.long
@pytest.mark.needs("wine")
def test_lightgbm_example_crashes_with_a_concurrent_neighbor_on_windows(project):
    project.copy_directory(REPOSITORY_ROOT / "examples/lightgbm_windows_crash")
    result = project.run_json(
        "-p",
        WINDOWS,
        "--beside",
        "test_datasets.py::test_small_datasets_are_built",
        "-n",
        "4",
        *SERIAL_FRESH,
    )
    # Memory corruption can produce several exit statuses.
    crash_group, *_ = (group for group in result.data["groups"] if group["signature"].startswith("STATUS_"))
    assert len(crash_group["running"]) == 2


@pytest.mark.needs("flock")
def test_hunt_ignores_failures_caused_by_concurrent_attempts(project, tmp_path):
    # The lock is outside the project, because each worker has a private copy of the checkout.
    command = f"flock --nonblock {tmp_path}/lock sleep 0.03"
    result = project.run_json("hunt", "--command", command, "--budget", "25", "-j", "2", *CURRENT_USER)
    assert (result.data["cause"], result.data["groups"]) == (None, [])
    assert result.data["answer"].startswith("No failure was found")
    # The last entry of "tried" confirms that the concurrent attempts contended for the lock.
    assert "only when repro forks attempts or runs them concurrently" in result.data["tried"][-1]

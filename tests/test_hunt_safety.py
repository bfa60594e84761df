"""A hunt leaves the machine unchanged, and lists the untried conditions."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import NATIVE, REPOSITORY_ROOT

pytestmark = pytest.mark.needs("linux")
LONG_BUDGET = ("--budget", "400")
POLLUTED_SOURCE = """
    import pathlib, shutil
    def test_target():
        assert pathlib.Path("data/existing").read_text() == "original"
        assert not pathlib.Path("settings.json").exists()
    def test_other(): pass
    def test_polluter(): {pollution}
    """


def read_tree(root):
    return {
        str(path.relative_to(root)): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
        if ".repro" not in path.parts
    }


def write_polluted_project(project, polluter_body):
    project.write_file("data/existing", "original")
    project.write_file("test_a.py", POLLUTED_SOURCE.format(pollution=polluter_body))
    return read_tree(project.root)


@pytest.mark.parametrize(
    ("polluter_body", "temp_directory"),
    [
        ("pathlib.Path('settings.json').touch()", None),
        ("shutil.rmtree('data'); pathlib.Path('data').mkdir()", None),
        # An overlay's upper directory cannot be inside its lower directory, so the worker copies the checkout.
        ("pathlib.Path('data/existing').write_text('changed')", ".repro"),
    ],
    ids=["created", "removed", "modified-in-copy"],
)
def test_file_polluter_is_found_and_the_checkout_is_unchanged(project, polluter_body, temp_directory):
    expected_tree = write_polluted_project(project, polluter_body)
    (project.root / ".repro").mkdir()
    env = {"TMPDIR": str(project.root / temp_directory)} if temp_directory else {}
    result = project.run_json("hunt", "test_a.py::test_target", *LONG_BUDGET, env=env)
    assert result.data["cause"]["before"] == ["test_a.py::test_polluter"]
    assert project.run_json("verify", result.data["run"], env=env).data["verdict"] == "still-fails"
    assert read_tree(project.root) == expected_tree


@pytest.mark.needs("docker")
def test_file_polluter_is_found_and_its_fix_is_verified_in_a_container(project):
    write_polluted_project(project, "pathlib.Path('settings.json').touch()")
    result = project.run_json("hunt", "test_a.py::test_target", "-p", NATIVE, *LONG_BUDGET)
    assert result.data["cause"]["before"] == ["test_a.py::test_polluter"]
    assert project.run_json("verify", result.data["run"]).data["verdict"] == "still-fails"
    write_polluted_project(project, "pass")
    assert project.run_json("verify", result.data["run"]).data["verdict"] == "fixed"


def test_polluter_of_the_home_directory_is_found_and_the_file_is_unchanged(project, tmp_path):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow mount namespaces")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/config").write_text("original")
    project.write_file(
        "test_a.py",
        """
        import pathlib
        CONFIG = pathlib.Path.home() / "config"
        def test_target(): assert CONFIG.read_text() == "original"
        def test_polluter(): CONFIG.write_text("changed")
        """,
    )
    result = project.run_json(
        "hunt", "test_a.py::test_target", *LONG_BUDGET, env={"HOME": str(tmp_path / "home")}
    )
    assert result.data["cause"]["before"] == ["test_a.py::test_polluter"]
    assert (tmp_path / "home/config").read_text() == "original"


def test_hunt_runs_no_test_that_pytest_excludes_by_default(project, tmp_path):
    template = (
        "import os, pathlib, time, pytest\n{decorator}\ndef test_other(): pathlib.Path({path!r}).touch()\n"
    )

    def create_test(name, decorator=""):
        return template.format(decorator=decorator, path=str(tmp_path / f"{name}.ran"))

    project.write_file(
        "pytest.ini",
        "[pytest]\ntestpaths = tests/test_*.py tests/unit\naddopts = --ignore=tests/unit/ignored",
    )
    project.write_file("tests/live/test_live.py", create_test("outside-testpaths"))
    project.write_file("tests/unit/ignored/test_ignored.py", create_test("ignored"))
    project.write_file("tests/unit/test_unit.py", create_test("collected"))
    skip_decorator = (
        "@pytest.mark.skipif(not os.environ.get('CI') and 'TZ' not in os.environ, reason='CI only')"
    )
    project.write_file(
        "tests/test_a.py",
        create_test("skipped", skip_decorator) + "def test_passes(): pass\n"
        # Only the last strategy of the repeated phase combines a neighbor with a condition.
        "def test_target(): assert not (hasattr(os, 'polluted') and time.timezone)\n"
        "def test_polluter(): os.polluted = True\n",
    )
    project.env.pop("TZ", None)
    cause = project.run_json(
        "hunt", "tests/test_a.py::test_target", "--budget", "150", "-c", "env.TZDIR=/usr/share/zoneinfo"
    ).data["cause"]
    assert (cause["before"], "tz" in cause["conditions"]) == (["tests/test_a.py::test_polluter"], True)
    assert [path.name for path in tmp_path.glob("*.ran")] == ["collected.ran"]


def test_incomplete_first_phase_is_inconclusive_and_lists_every_untried_condition(project):
    project.write_file("test_a.py", "import time\ndef test_a(): time.sleep(1)")
    result = project.run_json("hunt", "test_a.py", "--budget", "4")
    assert (result.exit_code, result.data["cause"]) == (3, None)
    assert "cpu-quota=0.5" in "\n".join(result.data["untried"])
    reported_lines = "\n".join(result.data["tried"] + result.data["untried"])
    assert [
        value for value in ("de_DE.UTF-8", "tr_TR.UTF-8", "Pacific/Pago_Pago") if value not in reported_lines
    ] == []
    assert "Not tried:" in project.run_text("report", result.data["run"]).stdout


@pytest.mark.needs("localedef")
def test_slow_install_and_slow_failure_do_not_hide_a_condition(project, tmp_path):
    """Compiling the locale takes longer than the budget, and the failing attempt longer than its group's time limit."""
    shim_path = project.write_file(
        "../bin/localedef", f'#!/bin/sh\nsleep 11\nexec {shutil.which("localedef")} "$@"\n'
    )
    shim_path.chmod(0o755)
    project.write_file(
        "check.sh", 'test "$LC_ALL" != de_DE.UTF-8 || { sleep 3; echo "wrong locale"; exit 1; }'
    )
    env = {
        "PATH": f"{shim_path.parent}{os.pathsep}{os.environ['PATH']}",
        "REPRO_CACHE": str(tmp_path / "cache"),
    }
    result = project.run_json("hunt", "--command", "sh check.sh", "--budget", "10", env=env)
    assert (result.exit_code, result.group["message"]) == (1, "wrong locale")


def test_attempt_that_may_hang_is_reported(project):
    project.write_file("check.sh", 'test -z "$TZ" || while :; do sleep 0.1; done')
    project.env.pop("TZ", None)
    result = project.run_json("hunt", "--command", "sh check.sh", "--budget", "14")
    assert result.exit_code == 3
    assert "It may hang" in result.data["untried"][-1]


def test_like_option_gives_equal_failure_counts_in_the_table_and_the_answer(project):
    project.write_file(
        "test_a.py",
        "import time\ndef test_a():\n    assert time.timezone >= 0, 'east of Greenwich'\n    assert False, 'unrelated'",
    )
    result = project.run_json("hunt", "test_a.py", "--like", "east of Greenwich", *LONG_BUDGET)
    (control_row,) = (row for row in result.rows if row["purpose"] == "without")
    assert (control_row["failures"], control_row["attempts"]) == (0, 5)
    assert result.data["cause"]["without"] == {"failures": 0, "attempts": 5}
    assert "5 more attempts failed with another signature" in control_row["notes"][-1]


def test_network_error_does_not_shorten_the_list_of_releases(monkeypatch):
    from repro.errors import ReproError
    from repro.hunt.versions import list_releases_between

    assert list_releases_between("six", "1.13.0", "1.16.0") == ["1.14.0", "1.15.0"]
    # Nothing listens on port 1.
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with pytest.raises(ReproError, match="listing the releases of six"):
        list_releases_between("six", "1.13.0", "1.16.0")


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can become another user")
def test_unprivileged_user_can_write_to_its_workspace():
    """The user nobody may be unable to execute the interpreter, so the subprocess calls setuid after startup."""
    script = """
import os, sqlite3, sys
from repro.worker import overlay, workspace
os.setgid(65534); os.setuid(65534)
os.chdir(workspace.create_workspace(sys.argv[1], sys.argv[2]).map_path(sys.argv[1]))
sqlite3.connect("a.db").execute("create table a (b)")
"""
    with tempfile.TemporaryDirectory() as name:
        checkout, temp_directory = Path(name, "project/checkout"), Path(name, "scratch")
        checkout.mkdir(parents=True)
        temp_directory.mkdir()
        Path(name).chmod(0o755)
        temp_directory.chmod(0o777)
        subprocess.run(
            [sys.executable, "-c", script, checkout, temp_directory], cwd=REPOSITORY_ROOT, check=True
        )
        assert not list(checkout.iterdir())

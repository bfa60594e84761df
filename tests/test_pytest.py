"""pytest's test ids, plugins and configuration."""

import pytest
from harness import SERIAL_FRESH, get_notes, get_outcomes

ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)
ID_TESTS_SOURCE = """
    import pytest

    @pytest.mark.parametrize("word", ["a b", "x[0]", "it's \\"so\\"", "é", "a::b", "$(true)", "-k"])
    def test_word(word):
        assert word != "é"

    class TestBox:
        def test_lid(self):
            pass
"""


def test_ids_with_special_characters_round_trip_through_printed_commands(project):
    project.write_file("my tests/test_ids.py", ID_TESTS_SOURCE)
    result = project.run_json("my tests/test_ids.py::test_word", *ONE_ATTEMPT)
    assert [row["failures"] for row in result.rows] == [0, 0, 0, 1, 0, 0, 0]
    for row in result.rows:
        rerun_row = project.run_printed_command(row["command"]).row
        assert (rerun_row["test"], rerun_row["failures"]) == (row["test"], row["failures"])


@pytest.mark.parametrize(
    ("selector", "expected_name"),
    [
        ("tests/test_ids.py::test_word[é]", "test_word[\\xe9]"),
        ("tests\\test_ids.py::TestBox::test_lid", "TestBox::test_lid"),
        ("./tests/test_ids.py::TestBox", "TestBox::test_lid"),
        ("tests.test_ids.TestBox.test_lid", "TestBox::test_lid"),
        ("tests.test_ids.TestBox::test_lid", "TestBox::test_lid"),
        ("test_lid", "TestBox::test_lid"),
    ],
)
def test_id_from_a_ci_log_selects_its_test(project, selector, expected_name):
    project.write_file("tests/test_ids.py", ID_TESTS_SOURCE)
    assert project.run_json(selector, *ONE_ATTEMPT).row["test"] == f"tests/test_ids.py::{expected_name}"


def test_name_in_two_files_is_ambiguous(project):
    for name in "ab":
        project.write_file(f"test_{name}.py", "def test_same(): pass")
    result = project.run_json("test_same")
    assert result.exit_code == 2
    assert "test_a.py::test_same" in result.stderr
    assert "test_b.py::test_same" in result.stderr


@pytest.mark.parametrize("selector", ["test_ids.py::TestBox::test_lidd", "test_idz.py::TestBox::test_lid"])
def test_unknown_id_lists_similar_ids(project, selector):
    project.write_file("test_ids.py", ID_TESTS_SOURCE)
    result = project.run_json(selector, "--out", "out")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "\n  test_ids.py::TestBox::test_lid" in result.stderr
    assert not (project.root / "out").exists()


def test_dotted_id_runs_a_test_of_an_installed_package(project):
    project.write_file("../site/pkg/__init__.py", "")
    project.write_file("../site/pkg/test_in.py", "def test_one(): assert False\ndef test_two(): pass")
    result = project.run_json(
        "pkg.test_in::test_one", *ONE_ATTEMPT, env={"PYTHONPATH": str(project.root.parent / "site")}
    )
    assert (result.row["test"], result.row["failures"]) == ("pkg.test_in::test_one", 1)
    assert (
        project.run_json(
            "pkg.test_gone::test_one", env={"PYTHONPATH": str(project.root.parent / "site")}
        ).exit_code
        == 2
    )


def test_ids_are_relative_to_the_invocation_directory(project):
    project.write_file("pyproject.toml", "")
    project.write_file("data.txt", "")
    project.write_file("tests/test_a.py", "def test_a(): open('data.txt').close()")
    result = project.run_json("test_a.py", *ONE_ATTEMPT, cwd="tests")
    assert (result.exit_code, result.row["test"]) == (0, "tests/test_a.py::test_a")
    assert result.row["command"].startswith("repro run test_a.py::test_a ")


def test_directory_gives_a_row_per_test_and_per_unloadable_file(project):
    project.write_file("tests/test_a.py", "def test_1(): pass\ndef test_2(): pass")
    project.write_file("tests/test_b.py", "import no_such_module")
    result = project.run_json("tests", *ONE_ATTEMPT)
    assert {row["test"]: get_outcomes(row) for row in result.rows} == {
        "tests/test_a.py::test_1": {"passed": 1},
        "tests/test_a.py::test_2": {"passed": 1},
        "tests/test_b.py": {"failed": 1},
    }


@pytest.mark.parametrize(
    ("files", "expected_outcome", "expected_code"),
    [
        ({"test_a.py": "import no_such_module\ndef test_a(): pass"}, "failed", 1),
        ({"test_a.py": "def test_a(: pass"}, "failed", 1),
        ({"test_a.py": "import os; os.abort()\ndef test_a(): pass"}, "crashed", 1),
        ({"test_a.py": "def test_a(): pass", "conftest.py": "raise OSError('no')"}, "failed", 1),
        ({"test_a.py": "import pytest; pytest.importorskip('no_such')\ndef test_a(): pass"}, "skipped", 3),
        ({"test_a.py": "import pytest\n@pytest.mark.xfail\ndef test_a(): assert 0"}, "skipped", 3),
        ({"test_a.py": "import pytest\n@pytest.mark.xfail(strict=True)\ndef test_a(): pass"}, "failed", 1),
        ({"test_a.py": "import pytest\ndef test_a(): pytest.exit('enough', returncode=0)"}, "crashed", 1),
        ({"test_a.py": "def test_a(subtests):\n    with subtests.test():\n        assert 0"}, "failed", 1),
        ({"test_a.py": "import atexit, os; atexit.register(os.abort)\ndef test_a(): pass"}, "crashed", 1),
        ({"test_a.py": 'def test_a(): print(\'{"kind": "result"}\'); input()'}, "failed", 1),
    ],
)
@pytest.mark.parametrize("isolation", ["fresh", "fork"])
def test_errors_and_markers_outside_the_test_body_are_classified(
    project, files, expected_outcome, expected_code, isolation
):
    for name, text in files.items():
        project.write_file(name, text)
    result = project.run_json("test_a.py::test_a", "-n", "2", "-j", "1", "--isolation", isolation)
    assert (get_outcomes(result.row), result.exit_code) == ({expected_outcome: 2}, expected_code)


@pytest.mark.parametrize(
    ("decorator", "addopts"),
    [
        ("@pytest.mark.flaky(reruns=3)", "-p no:flaky"),
        ("", "--reruns 3 -p no:flaky"),
        ("@flaky.flaky(max_runs=3)", "-p no:rerunfailures"),
    ],
)
def test_failure_hidden_by_a_retry_plugin_is_counted(project, decorator, addopts):
    project.enable_plugins().write_file("pytest.ini", f"[pytest]\naddopts = {addopts}")
    project.write_file(
        "test_a.py",
        f"import flaky, pytest\ncalls = []\n{decorator}\ndef test_a():\n    calls.append(1)\n    assert len(calls) > 1",
    )
    assert "1 passed" in project.run_shell("$VIRTUAL_ENV/bin/python -m pytest")
    assert get_outcomes(project.run_json("test_a.py", *ONE_ATTEMPT).row) == {"failed": 1}


def test_xdist_in_addopts_does_not_lose_the_signal(project):
    project.enable_plugins().write_file("pytest.ini", "[pytest]\naddopts = -n 2")
    project.write_file("test_a.py", "import ctypes\ndef test_a(): ctypes.string_at(0)")
    assert project.run_json("test_a.py", *ONE_ATTEMPT).group["signature"] == "SIGSEGV in test_a (test_a.py)"


def test_addopts_do_not_add_deselect_or_fail_the_requested_test(project):
    options = "tests -m 'not slow' --cov=. --cov-fail-under=100 --junitxml=report.xml"
    project.enable_plugins().write_file("pytest.ini", f"[pytest]\naddopts = {options}\nmarkers = slow")
    project.write_file("tests/test_other.py", "raise SystemExit('must not be imported')")
    project.write_file("tests/test_a.py", "import pytest\n@pytest.mark.slow\ndef test_a(): pass")
    result = project.run_json("tests/test_a.py::test_a", *ONE_ATTEMPT)
    assert (get_outcomes(result.row), result.data["notes"]) == ({"passed": 1}, [])


def test_doctest_runs_with_runner_arguments(project):
    project.write_file("sums.txt", ">>> 1 + 1\n3\n")
    result = project.run_json("sums.txt::sums.txt", "--runner-args", "--doctest-glob=*.txt", *ONE_ATTEMPT)
    assert result.group["signature"] == "DocTestFailure at sums.txt:1"


def test_invalid_runner_argument_is_a_usage_error(project):
    project.write_file("test_a.py", "def test_a(): pass")
    result = project.run_json("test_a.py", "--runner-args", "--no-such-flag")
    assert result.exit_code == 2
    assert "--no-such-flag" in result.stderr


def test_failures_group_by_origin_not_by_message(project):
    project.write_file(
        "test_a.py",
        """
        import random

        def test_a(tmp_path):
            if random.random() < 0.5:
                raise ValueError(f"{object()} in {tmp_path}: {random.random()}")
            raise ValueError("elsewhere")
        """,
    )
    groups = project.run_json("test_a.py", "-n", "40", "-j", "1", "--isolation", "fork").data["groups"]
    assert {group["signature"] for group in groups} == {
        f"ValueError at test_a.py:{line_number} in test_a" for line_number in (5, 6)
    }


def test_hypothesis_does_not_replay_a_failure_in_later_attempts(project):
    project.enable_plugins().write_file(
        "test_a.py",
        """
        from hypothesis import Phase, given, settings, strategies

        # The first example is always minimal, so only the second example is random.
        @settings(max_examples=2, phases=[Phase.reuse, Phase.generate])
        @given(strategies.sampled_from(range(5)))
        def test_a(digit):
            assert digit != 3
        """,
    )
    result = project.run_json("test_a.py", "-n", "50", "-j", "1", "--isolation", "fork", "--budget", "100")
    assert 0 < result.row["rate"] < 0.7
    assert not (project.root / ".hypothesis").exists()
    assert (
        project.run_printed_command(result.group["command"], "-n 2", *SERIAL_FRESH).row["verdict"]
        == "failed-every-time"
    )


def test_hypothesis_derandomized_by_ci_gets_a_note(project):
    project.write_file(
        "test_a.py",
        "from hypothesis import given, strategies as s\n@given(s.integers())\ndef test_a(n): pass",
    )
    assert "derandomized" in get_notes(project.run_json("test_a.py", *ONE_ATTEMPT, env={"CI": "true"}).row)


def test_installed_package_test_does_not_load_the_local_conftest(project, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/test_price.py").write_text("def test_a(): pass")
    project.write_file("tests/conftest.py", "import nothing_of_the_kind")
    result = project.run_json("shop.test_price::test_a", "-n", "1", env={"PYTHONPATH": str(tmp_path)})
    assert (result.exit_code, result.row["attempts"]) == (0, 1)

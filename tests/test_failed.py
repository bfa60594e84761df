"""`repro run --failed`"""

import sys

import pytest
from harness import SERIAL_FRESH
from hypothesis import given
from hypothesis import strategies as st
from report_builders import format_case, format_failure, format_junit

from repro.ci.reports.test_ids import ModulePathIndex, get_test_id
from repro.parsers.report_model import ReportCase

ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


def get_verdicts(result):
    return {row["test"]: row["verdict"] for row in result.rows}


def test_failures_in_a_report_are_rerun_by_id(project):
    project.write_file(
        "pkg/tests/v1.2/test_a.py",
        """
        import pytest
        class TestOuter:
            class TestInner:
                @pytest.mark.parametrize("x", ["a.b::c", "é [x]", "fine"])
                def test_m(self, x): assert x == "fine"
        """,
    )
    project.write_file("pkg/tests/test_broken.py", "import no_such_module")
    project.run_shell(
        f"cd pkg && {sys.executable} -m pytest --continue-on-collection-errors --junitxml=../r.xml || true"
    )
    assert get_verdicts(project.run_json("--failed", "r.xml", *ONE_ATTEMPT)) == {
        "pkg/tests/test_broken.py": "failed-every-time",
        "pkg/tests/v1.2/test_a.py::TestOuter::TestInner::test_m[a.b::c]": "failed-every-time",
        "pkg/tests/v1.2/test_a.py::TestOuter::TestInner::test_m[\\xe9 [x]]": "failed-every-time",
    }


def test_deleted_test_does_not_prevent_remaining_tests_from_running(project):
    project.write_file("tests/test_a.py", "def test_a(): pass")
    project.write_file(
        "r.xml",
        format_junit(
            format_case("test_a", format_failure()), format_case("test_gone", format_failure()), name="pytest"
        ),
    )
    result = project.run_json("--failed", "r.xml", *ONE_ATTEMPT)
    assert (result.exit_code, list(get_verdicts(result).values())) == (2, ["not-reproduced", "no-evidence"])


@pytest.mark.parametrize(("attributes", "expected_code"), [({}, 0), ({"failures": "1"}, 3)])
def test_a_report_without_failures_runs_nothing(project, attributes, expected_code):
    project.write_file("r.xml", format_junit(format_case("test_a"), **attributes))
    result = project.run_json("--failed", "r.xml")
    assert (result.exit_code, result.rows) == (expected_code, [])


def test_without_a_report_the_suite_runs_once_and_continues_after_crashes(project):
    project.write_file(
        "test_a.py",
        """
        import os, signal
        state = []
        def test_pollutes(): state.append(1)
        def test_victim(): assert not state
        def test_segfaults(): os.kill(os.getpid(), signal.SIGSEGV)
        def test_passes(): pass
        def test_exits(): os._exit(0)
        def test_fails(): assert 0
        """,
    )
    project.write_file("test_b.py", "import os; os.abort()")
    project.write_file("test_c.py", "def test_last(): pass")
    result = project.run_json("--failed", *ONE_ATTEMPT)
    assert get_verdicts(result) == {
        "test_a.py::test_victim": "not-reproduced",
        **dict.fromkeys(
            ["test_a.py::test_segfaults", "test_a.py::test_exits", "test_a.py::test_fails", "test_b.py"],
            "failed-every-time",
        ),
    }
    assert "not alone" in result.data["notes"][-1]


def test_command_receives_the_case_name_without_its_class(project):
    project.write_file(
        "r.xml", format_junit(format_case("TestSum", format_failure(), classname="example.org/sum"))
    )
    assert (
        project.run_json("--failed", "r.xml", "--command", "test {test} != TestSum", *ONE_ATTEMPT).row[
            "failures"
        ]
        == 1
    )


def test_passing_suite_exits_with_0(project):
    project.write_file("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    result = project.run_json("--failed")
    assert (result.exit_code, result.row["attempts"]) == (0, 1)
    assert "0 of 2 tests failed" in result.data["notes"][0]


@pytest.mark.parametrize(
    ("first_body", "expected_code", "skip_count"), [("pytest.skip()", 3, 2), ("pass", 0, 1)]
)
def test_suite_passes_only_if_it_executed_a_test(project, first_body, expected_code, skip_count):
    project.write_file("test_a.py", f"import pytest\ndef test_a(): {first_body}\ndef test_b(): pytest.skip()")
    result = project.run_json("--failed")
    assert result.exit_code == expected_code
    assert f"at least {skip_count} did not run" in result.data["notes"][0]


@pytest.mark.needs("gtest")
@pytest.mark.parametrize(("first_body", "expected_code"), [("GTEST_SKIP();", 3), ("", 0)])
def test_gtest_suite_passes_only_if_it_executed_a_test(project, first_body, expected_code):
    project.write_file(
        "t.cc", f"#include <gtest/gtest.h>\nTEST(S, A) {{ {first_body} }}\nTEST(S, B) {{ GTEST_SKIP(); }}"
    )
    project.run_shell("g++ t.cc -o t -lgtest -lgtest_main -pthread")
    assert project.run_json("t::*", "--failed").exit_code == expected_code


IDENTIFIERS = st.from_regex(r"[a-z][a-z0-9_]{0,5}", fullmatch=True)


@given(
    directories=st.lists(IDENTIFIERS, max_size=3),
    classes=st.lists(IDENTIFIERS.map(lambda name: f"Test{name}"), max_size=2),
    parameter=st.none() | st.text("a.:/ []@é", min_size=1, max_size=8),
    rootdir_depth=st.integers(0, 3),
)
def test_pytest_junit_names_convert_back_to_the_test_id(
    tmp_path_factory, directories, classes, parameter, rootdir_depth
):
    from _pytest.junitxml import mangle_test_address

    root, path = tmp_path_factory.mktemp("ids"), "/".join([*directories, "test_m.py"])
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).touch()
    node_path = "::".join([*classes, "test_f" + (f"[{parameter}]" if parameter else "")])
    # pytest's rootdir may be a subdirectory of the project root.
    *classname, name = mangle_test_address(
        "/".join([*directories[rootdir_depth:], f"test_m.py::{node_path}"])
    )
    assert (
        get_test_id(ReportCase(".".join(classname), name, is_pytest=True), ModulePathIndex(root))
        == f"{path}::{node_path}"
    )

"""`repro triage`, on the output of real runners in the form that CI systems store it."""

import io
import platform
import sys

import pytest
from harness import SERIAL_FRESH
from hypothesis import given
from hypothesis import strategies as st

from repro.ci.logs.parsed_log import parse_log
from repro.ci.logs.triage import TriageResult
from repro.ci.reports.test_ids import ModulePathIndex
from repro.parsers.input_files import InputFile

TIMESTAMP = "2027-01-05T03:04:05.1234567Z "
HELIX_LOG = r"""
Console log: 'Shop.Tests' from job 1f workitem 2e (windows.10.amd64.open) executed on machine a00
Starting test: Shop.Tests.Cart.Empties
Finished test: Shop.Tests.Cart.Empties
Starting test: Shop.Tests.Prices.Rounds
Starting test: Shop.Tests.Model.Trains
[Native] [Warning] bad allocation
C:\h\w\e>set _commandExitCode=-1073740940
 # Call Site
00 ntdll!RtlReportCriticalFailure
01 native!Native_PushRows+0x36e
02 Shop_Tests!Shop.Tests.Model.Trains
"""
ISSUE_THREAD = """
Loads fails with an assert
```json
{
  "ErrorMessage": ["Shop.Tests.Loader.Loads", "Assert failed: 128 rows"],
  "ExcludeConsoleLog": true
}
```
    Shop.Tests.Loader.Loads [FAIL]
      Assert failed: 128 rows
      Stack Trace:
        /src/Cursor.cs(82,0): at Shop.Cursor.Parse(State state)
        /src/Tests.cs(15,0): at Shop.Tests.Loader.Loads()
Error message validated: [Shop.Tests.Loader.Loads Assert failed: 128 rows]
"""


def format_as_github_log(text):
    lines = [
        "##[group]Runner Image",
        "Image: macos-14-arm64",
        "##[endgroup]",
        "##[group]Run pytest",
        "\x1b[36;1mecho FAILED tests/test_echo.py::test_echo\x1b[0m",
        "##[endgroup]",
    ]
    return "\ufeff" + "".join(f"{TIMESTAMP}{line}\r\n" for line in (*lines, *text.splitlines()))


def parse_text(text):
    return parse_log(InputFile("log", "log", 0, 0, lambda: io.BytesIO(text.encode())))


def run_triage(project, text, *arguments):
    (project.root / "ci.log").write_bytes(text.encode())
    result = project.run_json("triage", "ci.log", *arguments)
    return result, result.data["logs"][0]


@pytest.mark.parametrize("options", ["", "-q", "-v", "-v -s", "-v -n 2"])
def test_pytest_failure_yields_runnable_command(project, options):
    project.enable_plugins().write_file(
        "tests/test_a.py",
        """
        import pytest, warnings
        def test_warns(): print("hello"); warnings.warn("old")
        class TestC:
            @pytest.mark.parametrize("x", ["a - b"])
            def test_m(self, x): assert x == "$HOME"
        """,
    )
    output = project.run_shell(f"{sys.executable} -m pytest --color=yes {options} 2>&1 || true")
    result, log = run_triage(project, format_as_github_log(output))
    assert (result.exit_code, log["unfinished"]) == (1, [])
    (failed_test,) = log["failed"]
    assert failed_test["test"] == "tests/test_a.py::TestC::test_m[a - b]"
    assert "assert 'a - b' == '$HOME'" in failed_test["message"]
    assert (
        project.run_printed_command(log["command"].partition(" -p ")[0], "-n 1", *SERIAL_FRESH).row[
            "failures"
        ]
        == 1
    )


@pytest.mark.parametrize("options", ["", "-v"])
def test_pytest_crash_names_test_and_frame(project, options):
    project.write_file(
        "tests/test_a.py",
        "import os\ndef test_a(): pass\ndef inner(): os.kill(os.getpid(), 11)\ndef test_b(): inner()",
    )
    output = project.run_shell(f"{sys.executable} -m pytest {options} 2>&1 || true")
    result, log = run_triage(
        project, format_as_github_log(f"{output}\n##[error]Process completed with exit code 139.")
    )
    assert (result.group["signature"], log["endings"][0]["code"]) == ("SIGSEGV in inner (test_a.py)", 139)
    assert log["command"].startswith("repro run tests/test_a.py::test_b")


def test_helix_crash_command_runs_crashed_test_with_concurrent_neighbors(project):
    project.write_file("rule.json", '{"ErrorMessage": "[Native] [Warning] bad allocation"}')
    result, log = run_triage(project, HELIX_LOG, "--known", "rule.json")
    assert (result.group["signature"], result.group["label"]) == (
        "STATUS_HEAP_CORRUPTION in Native_PushRows",
        "known",
    )
    assert (
        log["command"]
        == "repro run Shop.Tests.Model.Trains --beside Shop.Tests.Prices.Rounds -p host -p windows/amd64"
    )


def test_embedded_rule_is_matched_and_mismatch_explained(project):
    result, log = run_triage(project, ISSUE_THREAD, "--issues", "issues")
    assert (log["failed"][0]["message"], log["stacks"][0]["frames"][0]) == (
        "Assert failed: 128 rows",
        "Shop.Cursor.Parse",
    )
    mismatch = result.data["rules"][0]["miss"]
    assert "ExcludeConsoleLog" in mismatch["reasons"][0]
    assert "the console log (line 10)" in mismatch["reasons"][2]
    assert mismatch["offer"]["ErrorMessage"] == "Assert failed: 128 rows"
    assert run_triage(project, ISSUE_THREAD, "--known", result.group["issue"])[0].group["label"] == "known"


def test_rule_does_not_match_its_own_definition(project):
    result, _ = run_triage(
        project, '{"ErrorMessage": "disk is full"}\nError message validated: [disk is full]'
    )
    assert (result.exit_code, result.data["rules"][0]["matches"]) == (3, 0)


def test_gtest_log_with_sanitizer_report_is_parsed(project):
    _, log = run_triage(
        project,
        """
        [ RUN      ] Sum.Adds
        sum.cc:9: Failure
        Expected 1
        [  FAILED  ] Sum.Adds (0 ms)
        [ RUN      ] Small/Gather.Basic/0
        WARNING: ThreadSanitizer: data race (pid=62)
            #0 app::Log(char const*) <null>:2 (tests:x86_64+0x1003)
          Location is global 'std::__1::cerr' at 0x7ff8 (libc++.1.dylib+0x417d)
        SUMMARY: ThreadSanitizer: data race
        Segmentation fault: 11
        """.replace("\n        ", "\n"),
    )
    assert (log["platform"], log["unfinished"]) == ("macos/amd64", ["Small/Gather.Basic/0"])
    assert log["failed"][0]["message"] == "sum.cc:9: Failure\nExpected 1"
    assert log["sanitizers"][0]["signature"] == "ThreadSanitizer: data race on std::cerr"
    assert log["command"].startswith("repro run Small/Gather.Basic/0 -p host")


@pytest.mark.parametrize(
    ("text", "expected_failed_tests", "expected_unfinished_tests"),
    [
        (
            "  Failed Ns.C.M(x: 1) [12 ms]\n  Error Message:\n   no\n  Stack Trace:\n     at Ns.C.M()",
            ["Ns.C.M(x: 1)"],
            [],
        ),
        ("[xUnit.net 00:00:01.20]     Ns.C.M [FAIL]", ["Ns.C.M"], []),
        ("failed Ns.C.M (1s 20ms)\n  no\npassed Ns.C.N (1ms)", ["Ns.C.M"], []),
        (
            "    Start 1: a b\n    Start 2: slow\n1/2 Test #1: a b ......***Exception: SegFault  0.10 sec",
            ["a b"],
            ["slow"],
        ),
        ("    Start 1: fine\n1/1 Test #1: fine ....   Passed    0.10 sec", [], []),
        ("FAIL: test_m (pkg.test_a.Case.test_m)", ["pkg.test_a.Case.test_m"], []),
    ],
)
def test_dotnet_ctest_and_unittest_results_are_parsed(text, expected_failed_tests, expected_unfinished_tests):
    tests = parse_text(text).tests
    assert (list(tests.failures), list(tests.unfinished_tests)) == (
        expected_failed_tests,
        expected_unfinished_tests,
    )


@pytest.mark.parametrize(
    ("text", "expected_signature", "expected_command"),
    [
        (
            "Console log: 'A' from job 5e (osx.13.arm64v8.open) executed on machine b\nTest host process crashed\n"
            "The specified inactivity time of 3 minutes has elapsed.\nThe test running when the crash occurred:\nNs.C.M",
            "timed out",
            "repro run Ns.C.M -p host -p macos/arm64",
        ),
        ("tests/test_dask.py ..Fatal Python error: Bus error", "SIGBUS", "repro run tests/test_dask.py"),
        (
            "> FAILED tests/test_a.py::test_b - assert 0",
            "tests/test_a.py::test_b",
            "repro run tests/test_a.py::test_b",
        ),
        (
            f"{TIMESTAMP}Script contents:\n{TIMESTAMP}grep 'Bus error' log\n{TIMESTAMP}=== Starting Command Output ===\n{TIMESTAMP}Ns.C.M [FAIL]",
            "Ns.C.M",
            "repro run Ns.C.M",
        ),
    ],
)
def test_minimal_log_yields_signature_and_command(project, text, expected_signature, expected_command):
    result, log = run_triage(project, text)
    assert (result.group["signature"], log["command"]) == (expected_signature, expected_command)


def test_platform_and_installed_packages_are_detected(project):
    result, log = run_triage(
        project,
        format_as_github_log(
            "Successfully installed Scikit_Learn-1.5.0 numpy-1.26.4\n"
            "Requirement already satisfied: six>=1.5 in /x/site-packages (from a) (1.16.0)\n"
            " + numpy==2.2.6\n"
            "  + pandas   2.2.3  py311h1_0  conda-forge  15MB\n"
            "  scipy              conda-forge/osx-arm64::scipy-1.14.1-py311h2_0\n"
            "platform darwin -- Python 3.11.9, pytest-8.0.0\n"
            "===== 3 passed in 0.10s ====="
        ),
    )
    assert (result.exit_code, log["platform"], log["python"]) == (0, "macos/arm64", "3.11.9")
    assert log["packages"] == {
        "numpy": "2.2.6",
        "pandas": "2.2.3",
        "scikit-learn": "1.5.0",
        "scipy": "1.14.1",
        "six": "1.16.0",
    }


def test_missing_log_is_named_and_existing_logs_are_parsed(project):
    result, log = run_triage(project, HELIX_LOG, "gone.log")
    assert (result.exit_code, len(log["unfinished"])) == (2, 2)
    assert "gone.log: no such file" in result.stderr


@given(
    results=st.lists(st.sampled_from(["OK", "FAILED", None]), min_size=1, max_size=8),
    unrelated_lines=st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="["), max_size=30), min_size=1, max_size=3
    ),
    line_prefix=st.sampled_from(["", TIMESTAMP, f"job\tstep\t{TIMESTAMP}"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_encoding_timestamps_and_other_output_do_not_change_results(
    results, unrelated_lines, line_prefix, line_ending, encoding
):
    lines = []
    for index, result in enumerate(results):
        lines += [
            f"\x1b[0;32m[ RUN      ] \x1b[mS.t{index}",
            *unrelated_lines,
            *([f"[  {result}  ] S.t{index} (1 ms)"] if result else []),
        ]
    content = "".join(f"{line_prefix}{line}{line_ending}" for line in lines).encode(encoding)
    tests = parse_log(InputFile("log", "log", 0, 0, lambda: io.BytesIO(content))).tests
    for actual_tests, expected_result in ((tests.failures, "FAILED"), (tests.unfinished_tests, None)):
        assert list(actual_tests) == [
            f"S.t{index}" for index, result in enumerate(results) if result == expected_result
        ]


@pytest.mark.skipif(sys.platform != "linux", reason="requires a Linux host")
@pytest.mark.parametrize(
    ("platform_line", "expected_options"),
    [
        ("platform linux -- Python 3.11.2", ""),
        ("Image: ubuntu-24.04", ""),
        ("Image: ubuntu-22.04", " -p host -p ubuntu-22.04/amd64"),
        ("Image: ubuntu-24.04-arm", " -p host -p ubuntu-24.04/arm64"),
    ],
)
def test_command_names_platforms_only_if_log_differs_from_host(
    monkeypatch, tmp_path, platform_line, expected_options
):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "ubuntu", "VERSION_ID": "24.04"})
    log = parse_text(f"{platform_line}\nFAILED test_a.py::test_a")
    command = TriageResult(log, ModulePathIndex(tmp_path)).to_json()["command"]
    assert command == f"repro run test_a.py::test_a{expected_options}"


def test_xml_report_suggests_report_command(project):
    project.write_file("ci.xml", '<?xml version="1.0"?><testsuite><testcase name="a"/></testsuite>')
    result = project.run_text("triage", "ci.xml")
    assert result.exit_code == 3
    assert "use: repro report ci.xml" in result.stdout

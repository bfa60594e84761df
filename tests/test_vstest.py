"""VSTest: the persistent runner, and errors of the test host itself."""

import json

import pytest
from harness import NATIVE, get_notes, get_outcomes
from report_builders import format_trx

from repro.analysis.classification import classify_attempt
from repro.frameworks import get_framework
from repro.model.process import ProcessResult, ProcessSpec

DOTNET_ATTEMPTS = """
    public class Attempts
    {
        static int runs;

        [Fact] public void AreIsolated()
        {
            var marker = Path.Combine(Path.GetTempPath(), "marker");
            if (runs++ > 0 || File.Exists(marker) || Environment.GetEnvironmentVariable("DOTNET_TC_CallCounting") == "0")
                throw new Exception("it inherited the state of an earlier attempt, or the runner's settings");
            File.Create(marker);
        }

        [Fact] public void ShareARunner()
        {
            File.AppendAllLines("runners", [File.ReadAllText("/proc/self/stat").Split()[3]]);
            if (File.ReadLines("runners").Distinct().Count() > 1)
                throw new Exception("another runner");
        }

        [Fact] public void LogAnError() { }
    }
    """


@pytest.mark.needs("dotnet")
def test_attempts_share_only_the_vstest_runner(project):
    project.copy_fixture("dotnet").write_file("Attempts.cs", DOTNET_ATTEMPTS)
    # xunit logs such an error if a fixture's cleanup throws. `dotnet test` then exits 1, although the test passed.
    log_statement = (
        'if (test.DisplayName.EndsWith("Error")) handle.SendMessage(TestMessageLevel.Error, "in clean-up");'
    )
    adapter_path = project.root / "adapter/Adapter.cs"
    adapter_path.write_text(
        adapter_path.read_text().replace("RecordResult(result);", f"RecordResult(result); {log_statement}")
    )
    result = project.run_json("Outcomes.csproj::Attempts", "-p", NATIVE, "-j", "1", "-n", "3")
    assert {row["test"].rpartition(".")[2]: get_outcomes(row) for row in result.rows} == {
        "AreIsolated": {"passed": 3},
        "ShareARunner": {"passed": 3},
        "LogAnError": {"failed": 3},
    }
    assert "in clean-up" in result.read_log()
    assert "also failed in" in get_notes(result.find_row("LogAnError"))


@pytest.mark.parametrize(
    ("throwing_method", "expected_outcome"),
    [("System.Net.Sockets.NetworkStream.Write()", "passed"), ("Ns.Logger.Flush()", "crashed")],
)
def test_test_host_exception_at_exit_is_not_a_test_crash(throwing_method, expected_outcome):
    # The underlying race occurs once in dozens of attempts on a loaded machine, and cannot be forced.
    methods = (throwing_method, "Microsoft.VisualStudio.TestPlatform.TestHost.Program.Main()")
    thread = {
        "crashed": "true",
        "managed_exception_type": "System.IO.IOException",
        "stack_frames": [
            {"native_module": "libc.so.6"},
            *({"method_name": method, "filename": "a.dll"} for method in methods),
        ],
    }
    crash_report = json.dumps({"payload": {"threads": [thread]}})
    reports = {
        "results.trx": format_trx('outcome="Passed"').encode(),
        "1.dmp.crashreport.json": crash_report.encode(),
    }
    result = ProcessResult(1, "", exit_code=0, reports=reports)
    report = get_framework("dotnet").parse_result(
        "a.dll::Ns.C.M", ProcessSpec(("dotnet", "test"), "."), result
    )
    assert classify_attempt(result, report).outcome == expected_outcome

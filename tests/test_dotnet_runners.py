"""Selecting and starting a .NET runner. VSTest and the SDK are real; Runners.cs has stubs of the other runners."""

import json

import pytest
from harness import NATIVE, SERIAL_FRESH, get_notes, get_outcomes

from repro.project.dotnet import read_required_runtimes, split_test_arguments

ONE_ATTEMPT = ("-n", "1", "-p", NATIVE, *SERIAL_FRESH)
PROJECT_TEST = "Outcomes.csproj::Subject.Outcomes.passes"
# Each directory is a copy of the build with the files by which a runner is recognized.
RUNNER_MATRIX = """
    suite:
      framework: dotnet
      build:
      - dotnet build Outcomes.csproj -o vstest
      - for name in platform xunit framework net99; do cp -r vstest $name; done
      - mv platform/testhost.dll platform/Microsoft.Testing.Platform.dll
      - rm xunit/testhost.dll; touch xunit/xunit.v3.core.dll xunit/Microsoft.Testing.Platform.dll
      - rm framework/testhost.dll framework/*.runtimeconfig.json; touch framework/Microsoft.Testing.Platform.dll
      - sed -i 's/"10.0.0"/"99.0.0"/' net99/*.runtimeconfig.json
    """
pytestmark = pytest.mark.xdist_group("dotnet-runners")


@pytest.fixture(scope="module")
def runner_project(shared_project):
    shared_project.copy_fixture("dotnet").write_file("repro.yaml", RUNNER_MATRIX)
    return shared_project


def get_test_id(directory, method="passes"):
    return f"{directory}/Outcomes.TestAdapter.dll::Subject.Outcomes.{method}"


@pytest.mark.needs("dotnet")
@pytest.mark.parametrize(("directory", "stub_name"), [("xunit", "xunit-v3"), ("platform", "platform-3")])
def test_runner_gets_the_options_that_it_accepts(runner_project, directory, stub_name):
    test_ids = (get_test_id(directory, method) for method in ("passes", "fails"))
    result = runner_project.run_json(*test_ids, *ONE_ATTEMPT, "-c", f"env.STUB_RUNNER={stub_name}")
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 1}, {"failed": 1}]


@pytest.mark.needs("dotnet")
def test_runner_that_cannot_start_is_not_run(runner_project):
    expected_reasons = {
        "vstest": "--bogus",
        "platform": "Unknown option '--bogus'",
        "net99": "Microsoft.NETCore.App 99.0.0 is not installed",
        "framework": "VSTest did not start",
    }
    for directory, expected_reason in expected_reasons.items():
        result = runner_project.run_json(get_test_id(directory), *ONE_ATTEMPT, "--runner-args=--bogus")
        assert (result.exit_code, get_outcomes(result.row)) == (3, {"not_run": 1}), directory
        assert expected_reason in get_notes(result.row)


@pytest.mark.long
@pytest.mark.needs("dotnet")
def test_project_settings_apply(project):
    """Check the runner in global.json, RunSettingsFilePath, and NUnit's names for a parameterized fixture."""
    project.copy_fixture("dotnet")
    settings = json.loads((project.root / "global.json").read_text())
    project.write_file(
        "global.json", json.dumps(settings | {"test": {"runner": "Microsoft.Testing.Platform"}})
    )
    project.write_file(
        "Directory.Build.props",
        "<Project><PropertyGroup><RunSettingsFilePath>ci.runsettings</RunSettingsFilePath></PropertyGroup></Project>",
    )
    project.write_file(
        "ci.runsettings",
        "<RunSettings><RunConfiguration><EnvironmentVariables><MODE>ci</MODE></EnvironmentVariables></RunConfiguration></RunSettings>",
    )
    project.write_file(
        "Fixture.cs",
        """
        public class Fixture
        {
            [Fact] public void HasSettings() => _ = Environment.GetEnvironmentVariable("MODE")!.Length;
            [Fact] public void Fails() => throw new Exception("expected");
        }
        """,
    )
    adapter_path = project.root / "adapter/Adapter.cs"
    adapter_path.write_text(
        adapter_path.read_text()
        .replace("{method.DeclaringType}.", "{method.DeclaringType}(1).")
        .replace(
            "new Uri(Address), source);", "new Uri(Address), source) { DisplayName = name.Split('.')[^1] };"
        )
    )
    result = project.run_json("Outcomes.csproj::Fixture", "-n", "1", "-p", NATIVE, "-j", "1")
    assert {row["test"].partition("::")[2]: get_outcomes(row) for row in result.rows} == {
        "Fixture(1).HasSettings": {"passed": 1},
        "Fixture(1).Fails": {"failed": 1},
    }


@pytest.mark.long
@pytest.mark.needs("dotnet")
def test_runtime_of_the_target_framework_is_installed(project):
    project.copy_fixture("dotnet")
    project.write_file(
        "Directory.Build.props", "<Project><!-- Microsoft.AspNetCore.App, net8.0 --></Project>"
    )
    project.write_file(
        "Version.cs",
        """
        public class Runtimes
        {
            [Fact] public void AreInstalled()
            {
                var listing = System.Diagnostics.Process.Start(
                    new System.Diagnostics.ProcessStartInfo("dotnet", "--list-runtimes") { RedirectStandardOutput = true }
                )!.StandardOutput.ReadToEnd();
                if (!listing.Contains("Microsoft.NETCore.App 8.0.") || !listing.Contains("Microsoft.AspNetCore.App 8.0."))
                    throw new Exception(listing);
            }
        }
        """,
    )
    assert get_outcomes(project.run_json("Outcomes.csproj::Runtimes.AreInstalled", *ONE_ATTEMPT).row) == {
        "passed": 1
    }


@pytest.mark.long
@pytest.mark.needs("dotnet")
def test_unavailable_sdk_is_not_run(project):
    project.copy_fixture("dotnet").write_file("global.json", '{"sdk": {"version": "9.0.900"}}')
    result = project.run_json(PROJECT_TEST, *ONE_ATTEMPT)
    assert (result.exit_code, get_outcomes(result.row)) == (3, {"not_run": 1})
    assert "latestFeature" in get_notes(result.row)


@pytest.mark.parametrize(
    ("files", "conditions", "expected_runtimes"),
    [
        ({"A.csproj": "<TargetFramework>net8.0</TargetFramework>"}, {}, {"8.0": "dotnet-runtime"}),
        (
            {
                "A.csproj": '<Project Sdk="Microsoft.NET.Sdk.Web"><TargetFrameworks>net48;net8.0;net9.0</TargetFrameworks>'
            },
            {"target-framework": "net9.0"},
            {"9.0": "dotnet-aspnetcore"},
        ),
        (
            {
                "A.csproj": "<TargetFramework>$(Current)</TargetFramework>",
                "a.props": "<Current>net6.0</Current>",
            },
            {},
            {"6.0": "dotnet-runtime"},
        ),
    ],
)
def test_required_runtimes_follow_the_target_framework(project, files, conditions, expected_runtimes):
    for path, content in files.items():
        project.write_file(path, content)
    assert read_required_runtimes(project.root, ["A.csproj::C.M"], conditions) == expected_runtimes


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("Ns.C.M", ""),
        ("Ns.C.M", "(x: 1.5)"),
        ("Ns.C(1).M", ""),
        ('Ns.C("a).b",(1)).M', '("c).d")'),
        ("Ns.C(')')+Inner.M", "(1)"),
        ("Ns.C.M", '(text: "cut (short'),
    ],
)
def test_only_the_last_parentheses_are_method_arguments(method, arguments):
    assert split_test_arguments(method + arguments) == (method, arguments)

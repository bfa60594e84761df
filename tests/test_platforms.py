"""Wine, .NET, and platforms that are unavailable."""

import pytest
from harness import FOREIGN, NATIVE, REPOSITORY_ROOT, SERIAL_FRESH, WINDOWS, get_notes, get_outcomes

from repro.model.platform import parse_platform

ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


@pytest.mark.needs("linux")
def test_macos_is_unavailable_and_the_note_names_a_ci_runner(project):
    result = project.run_json("--command", "true", "-p", "macos/arm64", "-p", "host", *ONE_ATTEMPT)
    assert (result.exit_code, [get_outcomes(row) for row in result.rows]) == (
        3,
        [{"not_run": 1}, {"passed": 1}],
    )
    assert "macos-15" in get_notes(result.rows[0])


@pytest.mark.needs("wine")
def test_ntstatus_exit_code_is_named_in_the_signature(project):
    command = 'python -c "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000374)"'
    result = project.run_json("--command", command, "-p", WINDOWS, *ONE_ATTEMPT)
    assert (result.group["signature"], result.row["execution"]) == ("STATUS_HEAP_CORRUPTION", "wine")


@pytest.mark.needs("wine")
@pytest.mark.long
def test_lightgbm_example_passes_without_neighbors_on_windows(project):
    result = project.copy_directory(REPOSITORY_ROOT / "examples/lightgbm_windows_crash").run_json(
        "-p", WINDOWS, *ONE_ATTEMPT
    )
    assert get_outcomes(result.row) == {"passed": 1}, get_notes(result.row)
    assert (result.get_fingerprint()["packages"]["lightgbm"], result.get_fingerprint()["os"][:7]) == (
        "3.3.5",
        "Windows",
    )


@pytest.mark.needs("dotnet")
@pytest.mark.long
def test_mlnet_environment_has_native_lightgbm(project):
    project.copy_directory(REPOSITORY_ROOT / "examples/dotnet_loader")
    result = project.run_json("LightGbmTakesTheRows", "-c", "target-framework=net10.0", *ONE_ATTEMPT)
    assert (result.row["test"], get_outcomes(result.row)) == (
        "Loader.csproj::Loading.LoaderTests.LightGbmTakesTheRows",
        {"passed": 1},
    )
    assert result.get_fingerprint()["dotnet"].startswith("10.0.")


@pytest.mark.needs("dotnet")
def test_unknown_dotnet_test_lists_similar_ids(project):
    result = project.copy_fixture("dotnet").run_json("Subject.Outcomes.pases", "-p", NATIVE)
    assert result.exit_code == 2
    assert "Outcomes.csproj::Subject.Outcomes.passes" in result.stderr


@pytest.mark.needs("docker")
@pytest.mark.parametrize("platform", [FOREIGN, WINDOWS])
def test_dotnet_under_emulation_is_rejected_before_any_build(project, platform):
    result = project.copy_fixture("dotnet").run_json("Subject.Outcomes.passes", "-p", platform)
    assert (result.exit_code, "installing" in result.stderr) == (3, False)
    assert f"run on a native {platform} machine" in get_notes(result.row)


@pytest.mark.needs("docker")
def test_cmake_project_recompiles_only_the_changed_file(project):
    project.copy_directory(REPOSITORY_ROOT / "examples/gtest_hostname")
    project.write_file("size.cc", "int Size() { return 1; }")
    project.write_file(
        "size_test.cc", "#include <gtest/gtest.h>\nint Size();\nTEST(Size, IsOne) { EXPECT_EQ(Size(), 1); }"
    )
    project.run_shell("sed -i 's/tracker_test.cc/& size.cc size_test.cc/' CMakeLists.txt")
    assert (
        project.run_json("Gather.EveryWorkerArrives", "Size.IsOne", "-p", NATIVE, *ONE_ATTEMPT).exit_code == 0
    )
    project.write_file("size.cc", "int Size() { return 2; }")
    result = project.run_json("Size.IsOne", "-p", NATIVE, *ONE_ATTEMPT)
    assert get_outcomes(result.row) == {"failed": 1}
    build_log = project.run_text(
        "shell", "Size.IsOne", "-p", NATIVE, stdin_text="cat build/.ninja_log"
    ).stdout
    assert (build_log.count("/size.cc.o"), build_log.count("/size_test.cc.o")) == (2, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("linux/x64", "debian-13/amd64"),
        ("debian/ppc64el", "debian-13/ppc64le"),
        ("bookworm/arm", "debian-12/arm64"),
    ],
)
def test_alias_selects_its_platform(text, expected):
    assert str(parse_platform(text)) == expected

"""Every command that takes a test accepts every form of id in docs/frameworks.md, for each framework."""

import functools
import shutil
from dataclasses import dataclass, replace

import pytest
from harness import NATIVE, SERIAL_FRESH, Project

ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


@dataclass(frozen=True)
class Fixture:
    """A project with a failing test, which every id form selects, and a passing test."""

    project: Project
    failing_test: str
    passing_test: str
    options: tuple[str, ...] = ()
    platform_options: tuple[str, ...] = ()
    # The id forms that select both tests.
    suite_selectors: tuple[str, ...] = ()


def create_pytest_fixture(project):
    project.write_file("pyproject.toml", "")
    project.write_file("tests/__init__.py", "")
    project.write_file(
        "tests/test_a.py",
        """
        import pytest
        class TestC:
            @pytest.mark.parametrize("value", ["x"])
            def test_m(self, value): assert 0
        """,
    )
    project.write_file("test_other.py", "def test_passes(): pass")
    return Fixture(
        project, "tests/test_a.py::TestC::test_m[x]", "test_other.py::test_passes", suite_selectors=("*",)
    )


def create_gtest_fixture(project):
    project.write_file(
        "tests.cc",
        """
        #include <gtest/gtest.h>
        class Sizes : public testing::TestWithParam<int> {};
        TEST_P(Sizes, IsEven) { EXPECT_EQ(GetParam() % 2, 0); }
        INSTANTIATE_TEST_SUITE_P(Small, Sizes, testing::Values(3));
        TEST(Other, Passes) {}
        """,
    )
    project.run_shell("mkdir build && c++ -std=c++17 tests.cc -o build/tests -lgtest -lgtest_main -pthread")
    return Fixture(
        project,
        "build/tests::Small/Sizes.IsEven/0",
        "build/tests::Other.Passes",
        suite_selectors=("build/tests",),
    )


def create_ctest_fixture(project):
    project.write_file(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.21)
        project(a NONE)
        enable_testing()
        add_test(NAME test-name COMMAND false)
        add_test(NAME passes COMMAND true)
        """,
    )
    return Fixture(
        project.build_with_cmake(), "build::test-name", "build::passes", suite_selectors=("build",)
    )


def create_dotnet_fixture(project):
    project.copy_fixture("dotnet").write_file(
        "Outcomes.cs",
        """
        namespace Ns;
        public class Class { [Fact] public void Method() => throw new Exception("expected"); }
        public class Other { [Fact] public void Passes() { } }
        """,
    )
    return Fixture(project, "::Ns.Class.Method", "Outcomes.csproj::Ns.Other.Passes", (), ("-p", NATIVE))


def create_dotnet_assembly_fixture(project):
    """Return a fixture whose matrix builds the assembly, and whose adapter names each test as a theory case."""
    fixture = create_dotnet_fixture(project)
    project.write_file(
        "repro.yaml",
        "suite: {framework: dotnet, programs: [out/Outcomes.TestAdapter.dll], build: [dotnet build Outcomes.csproj -o out]}",
    )
    adapter_path = project.root / "adapter/Adapter.cs"
    constructor = "new(name, new Uri(Address), source)"
    adapter_path.write_text(
        adapter_path.read_text().replace(constructor, constructor + ' { DisplayName = name + "(x: 1)" }')
    )
    return replace(fixture, passing_test="Ns.Other.Passes")


def create_command_fixture(project):
    return Fixture(project, "pkg::Test A/b", "passes", ("--command", "test {test} = passes"))


def define_cases(framework, selectors, *marks):
    marks = (*marks, pytest.mark.xdist_group(f"id-forms-{framework}"))
    return [pytest.param(framework, selector, marks=marks) for selector in selectors]


NEEDS_DOTNET = pytest.mark.needs("dotnet")
CASES = [
    *define_cases(
        "pytest", ["tests/test_a.py::TestC::test_m[x]", "tests.test_a::TestC::test_m", "test_m", "*"]
    ),
    *define_cases("pytest", ["tests/test_a.py", "tests", "tests.test_a.TestC.test_m"], pytest.mark.long),
    *define_cases(
        "gtest",
        [
            "build/tests::Small/Sizes.IsEven/0",
            "build/tests::Small/Sizes",
            "build/tests",
            "Sizes.IsEven",
            "Small/Sizes.IsEven/0, where GetParam() = 3",
        ],
        pytest.mark.needs("gtest"),
    ),
    *define_cases("ctest", ["build::test-name", "build", "test-name"], pytest.mark.needs("cmake")),
    *define_cases("command", ["pkg::Test A/b"]),
    *define_cases("dotnet", ["Outcomes.csproj::Ns.Class.Method"], NEEDS_DOTNET, pytest.mark.long),
    *define_cases(
        "dotnet-assembly",
        ["out/Outcomes.TestAdapter.dll::Ns.Class", "Ns.Class.Method", "Ns.Class.Method(x: 1)"],
        NEEDS_DOTNET,
        pytest.mark.long,
    ),
]


@pytest.fixture(scope="module")
def get_fixture(tmp_path_factory):
    factories = {
        "pytest": create_pytest_fixture,
        "gtest": create_gtest_fixture,
        "ctest": create_ctest_fixture,
        "dotnet": create_dotnet_fixture,
        "dotnet-assembly": create_dotnet_assembly_fixture,
        "command": create_command_fixture,
    }
    return functools.cache(lambda name: factories[name](Project(tmp_path_factory.mktemp(name) / "project")))


@pytest.mark.parametrize(("framework", "selector"), CASES)
def test_every_command_accepts_the_id(get_fixture, framework, selector):
    fixture = get_fixture(framework)
    project, options = fixture.project, (*fixture.options, *fixture.platform_options, *ONE_ATTEMPT)
    shutil.rmtree(project.root / ".repro", ignore_errors=True)

    def assert_target_fails(*arguments, expected_code=1):
        result = project.run_json(*arguments)
        failing_tests = {row["test"] for row in result.rows if row["failures"]}
        assert [fixture.failing_test in test for test in failing_tests] == [True], result.stderr
        assert result.exit_code == expected_code, result.stderr

    assert_target_fails("run", selector, *options)
    assert_target_fails("history", selector, expected_code=0)
    # `repro build` is a command, so the directory `build` needs a path prefix.
    assert_target_fails("./build" if selector == "build" else selector, *options)
    assert_target_fails("run", selector, *options, "--failed")
    assert_target_fails("matrix", selector, *options)
    hunt_result = project.run_json("hunt", selector, *options, "--budget", "1")
    if selector in fixture.suite_selectors:
        assert (
            hunt_result.exit_code,
            "one test" in hunt_result.stderr,
            fixture.failing_test in hunt_result.stderr,
        ) == (
            2,
            True,
            True,
        )
    else:
        # On a loaded machine the budget can expire before the first attempt ends.
        assert hunt_result.exit_code in (1, 3), hunt_result.stderr
        assert {fixture.failing_test in row["test"] for row in hunt_result.rows} == {True}
    # A comparison with one attempt per leg is inconclusive.
    assert_target_fails(
        "compare", selector, *options, "-c", "env.SIDE=1", "--by", "env.SIDE", expected_code=3
    )
    assert len(project.run_json("plan", selector, *options).data["include"]) == 1
    shell_result = project.run_text("shell", selector, *fixture.platform_options, stdin_text="exit 7\n")
    assert shell_result.exit_code == 7, shell_result.stderr
    for option in ("before", "beside"):
        result = project.run_json("run", fixture.passing_test, f"--{option}", selector, *options)
        assert (result.exit_code, result.row["attempts"]) == (0, 1), result.stderr
        assert any(fixture.failing_test in test for test in result.row[option]), result.row[option]

"""The recipes on the real XGBoost and LightGBM, and the less common platforms. `nox -s long` runs these."""

import re
import sys
import time
import tomllib
import urllib.request

import pytest
from checkout_builders import ONE_ATTEMPT, assert_all_rows_pass, count_compilations, write_xgboost_checkout
from harness import NATIVE, REPOSITORY_ROOT, WINDOWS, get_outcomes

from repro.backends.provision.debian_mirror import detect_debian_mirror

pytestmark = [pytest.mark.long, pytest.mark.needs("arm", "wine")]
# A debug build takes half as long as a release build.
DEBUG_BUILD = ("-c", "build-type=Debug")
TRAINING_TEST = (
    (REPOSITORY_ROOT / "examples/lightgbm_wheel/test_training.py").read_text().replace("> 0.9", "> 0.5")
)


def unpack_debian_xgboost(project, release):
    project.write_file("apt/sources.list", f"deb-src {detect_debian_mirror().url} {release} main")
    apt_command = "apt-get -o Dir::Etc::sourcelist=$PWD/sources.list -o Dir::Etc::sourceparts=- -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"
    project.run_shell(
        f"cd apt && mkdir -p lists/partial && {apt_command} update && {apt_command} source xgboost && cp -a xgboost-*/. .. && rm -r ../apt"
    )


def unpack_source_distribution(project, name, version):
    """Unpack a source distribution from the index, without running its build backend as `pip download` does."""
    command = f"echo {name}=={version} | {sys.executable} -m uv pip compile --no-deps --python-version 3.13 --format pylock.toml -"
    (package,) = tomllib.loads(project.run_shell(command))["packages"]
    urllib.request.urlretrieve(package["sdist"]["url"], project.root / "source.tar.gz")
    project.run_shell("tar xzf source.tar.gz --strip-components 1 && rm source.tar.gz")


def run_passing_test(project, test, **options):
    """Run `test` in a debug build without -m or -p, and return the number of files that were compiled."""
    result = project.run_json(test, *DEBUG_BUILD, "-c", "network=isolated", *ONE_ATTEMPT, **options)
    assert_all_rows_pass(result)
    miss_count, hit_count = count_compilations(result.stderr)
    assert miss_count + hit_count > 0
    return miss_count


@pytest.mark.needs("apt-get", "dpkg-source")
@pytest.mark.parametrize("release", ["trixie", "bookworm"])
def test_xgboost_is_compiled_once_for_its_native_and_python_tests(project, release):
    unpack_debian_xgboost(project, release)
    python_test = "python/test_config.py::test_global_config_verbosity[0]"
    run_passing_test(project, "Learner.Basic")
    assert run_passing_test(project, python_test, cwd="tests") == 0
    project.write_file("repro.yaml", "suite: {extra-requirements: six}")
    assert run_passing_test(project, python_test, cwd="tests") == 0

    project.run_shell(
        f"sed -i 's/^TEST(Learner, Basic) {{/& FAIL() << {time.time_ns()};/' tests/cpp/test_learner.cc"
    )
    result = project.run_json("Learner.Basic", *DEBUG_BUILD, *ONE_ATTEMPT)
    assert (get_outcomes(result.row), count_compilations(result.stderr)[0]) == ({"failed": 1}, 1)


def test_xgboost_source_distribution_is_built_in_place(project):
    unpack_source_distribution(project, "xgboost", "3.5.1")
    project.write_file(
        "tests/test_training.py",
        """
        import numpy, xgboost
        def test_training():
            assert xgboost.__file__ == "/work/xgboost/__init__.py"
            xgboost.train({}, xgboost.DMatrix(numpy.eye(4), [0, 1, 0, 1]), 2)
        """,
    )
    run_passing_test(project, "tests/test_training.py")


def test_xgboost_recipe_provides_googletest_1_14_on_debian_12(project):
    write_xgboost_checkout(project)
    project.write_file(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.18)
        project(xgboost CXX)
        find_package(GTest 1.14.0 CONFIG REQUIRED)
        add_custom_target(xgboost)
        add_executable(testxgboost tests/cpp/test_main.cc)
        target_link_libraries(testxgboost GTest::gmock GTest::gtest_main)
        """,
    )
    project.write_file("tests/cpp/test_main.cc", "#include <gmock/gmock.h>\nTEST(Learner, Basic) {}\n")
    assert_all_rows_pass(project.run_json("Learner.Basic", "-p", NATIVE, *ONE_ATTEMPT))


def test_lightgbm_is_compiled_once_for_its_native_and_dask_tests(project):
    unpack_source_distribution(project, "lightgbm", "4.7.0")
    # Restore a checkout's layout. The source distribution has the CMake rules for the tests, but not their sources.
    project.run_shell("mkdir python-package && mv lightgbm pyproject.toml python-package")
    for name in re.findall(r"tests/cpp_tests/\w+\.cpp", (project.root / "CMakeLists.txt").read_text()):
        project.write_file(name, "")
    project.write_file(
        "tests/cpp_tests/test_main.cpp",
        """
        #include <LightGBM/c_api.h>
        #include <gtest/gtest.h>
        #ifdef __OPTIMIZE__
        #error "a debug build must not be optimized"
        #endif
        TEST(Datasets, TakeRows) {
          double rows[] = {1, 2, 3};
          DatasetHandle dataset;
          EXPECT_EQ(0, LGBM_DatasetCreateFromMat(rows, C_API_DTYPE_FLOAT64, 3, 1, 1, "", nullptr, &dataset));
        }
        int main(int count, char** arguments) { testing::InitGoogleTest(&count, arguments); return RUN_ALL_TESTS(); }
        """,
    )
    project.write_file(
        "tests/python_package_test/test_dask.py",
        """
        import dask.array, dask.dataframe, dask.distributed, lightgbm
        def test_regressor():
            rows = dask.array.random.random((200, 3), chunks=(100, 3))
            with dask.distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
                model = lightgbm.DaskLGBMRegressor(n_estimators=2).fit(rows, rows[:, 0])
            assert model.booster_.num_trees() == 2
        """,
    )
    run_passing_test(project, "Datasets.TakeRows")
    assert run_passing_test(project, "../tests/python_package_test/test_dask.py", cwd="python-package") == 0

    project.run_shell(
        f"""sed -i 's/^bool GBDT::TrainOneIter(.*{{/& Log::Fatal("edited {time.time_ns()}");/' src/boosting/gbdt.cpp"""
    )
    result = project.run_json("tests/python_package_test/test_dask.py", *DEBUG_BUILD, *ONE_ATTEMPT)
    assert "edited" in result.group["message"]
    assert count_compilations(result.stderr) == (1, 0)


@pytest.mark.parametrize("version", ["4.7.0", "3.3.5"])
def test_lightgbm_source_distribution_is_built_in_place(project, version):
    unpack_source_distribution(project, "lightgbm", version)
    project.write_file(
        "tests/test_library.py",
        """
        import lightgbm
        def test_library(): assert lightgbm.basic._LIB._name.startswith("/work/")
        """,
    )
    run_passing_test(project, "tests/test_library.py")


def test_lightgbm_wheel_passes_on_every_leg(project):
    project.write_file("test_training.py", TRAINING_TEST)
    assert_all_rows_pass(project.run_json("test_training.py", "-m", "lightgbm", *ONE_ATTEMPT), 5)


@pytest.mark.parametrize(
    ("platform", "assertion"),
    [
        ("debian-11/amd64", "sys.version_info[:2] == (3, 9)"),
        ("debian-12/i386", "sys.maxsize < 2**32 and platform.machine() == 'i686'"),
        ("debian-12/armhf", "sys.maxsize < 2**32"),
        ("debian-12/s390x", "sys.byteorder == 'big'"),
        ("debian-12/ppc64le", "platform.machine() == 'ppc64le' and sys.byteorder == 'little'"),
    ],
)
def test_less_common_platform_has_its_expected_properties(project, platform, assertion):
    project.write_file("test_a.py", f"import platform, sys\ndef test_a(): assert {assertion}")
    assert_all_rows_pass(project.run_json("test_a.py", "-p", platform, *ONE_ATTEMPT), 1)


def test_googletest_runs_under_wine(project):
    result = project.copy_fixture("gtest").run_json(
        "Outcomes.passes", "Outcomes.segfaults", "Other.CrashesInAWorker", "-p", WINDOWS, *ONE_ATTEMPT
    )
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 1}, {"crashed": 1}, {"crashed": 1}]
    assert all(group["signature"].startswith("STATUS_ACCESS_VIOLATION") for group in result.data["groups"])


def test_ctest_runs_under_wine(project):
    names = ("passes", "fails", "segfaults", "skips", "stale")
    result = project.copy_fixture("gtest").run_json(
        *(f"build::{name}" for name in names), "-p", WINDOWS, *ONE_ATTEMPT
    )
    assert [next(iter(get_outcomes(row))) for row in result.rows] == [
        "passed",
        "failed",
        "crashed",
        "skipped",
        "not_run",
    ], result.stderr


def test_clang_with_address_sanitizer_reports_use_after_free(project):
    result = project.copy_fixture("gtest").run_json(
        "Sanitized.ReadsFreedMemory",
        "-p",
        NATIVE,
        "-c",
        "compiler=clang",
        "-c",
        "sanitizer=address",
        *ONE_ATTEMPT,
    )
    assert "clang" in result.get_fingerprint()["compiler"]
    assert result.group["signature"] == "AddressSanitizer: heap-use-after-free in Dereference"


def test_hunt_finds_the_windows_platform_and_the_concurrent_neighbor(project):
    cause = (
        project.copy_directory(REPOSITORY_ROOT / "examples/lightgbm_windows_crash")
        .run_json("hunt")
        .data["cause"]
    )
    assert (cause["platform"], cause["beside"]) == (
        WINDOWS,
        ["test_datasets.py::test_small_datasets_are_built"],
    )

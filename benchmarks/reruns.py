"""Times many attempts of one test, compared with the other tools that isolate attempts."""

import statistics
import sys
import time

from benchmarks.harness import (
    CPU_COUNT,
    REPOSITORY_ROOT,
    REPRO,
    TemporaryProject,
    create_environment,
    measure_peak_megabytes,
    print_comparison,
    time_attempts,
    time_command,
)

# pytest-forked reports every attempt as failed under pytest 9.
PEER_REQUIREMENTS = ("pytest<9", "pytest-forked", "pytest-repeat", "pytest-xdist")
LIBRARIES = ("scikit-learn", "lightgbm")
PEER_SAMPLE_SIZE = 20
EMPTY_TEST_SOURCE = "def test_empty():\n    pass\n"
LIGHTGBM_TEST_SOURCE = """
import lightgbm, numpy

def test_train():
    features = numpy.random.default_rng(0).normal(size=(400, 5))
    labels = (features[:, 0] > 0).astype(int)
    model = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(features, labels), 20)
    assert ((model.predict(features) > 0.5) == labels).mean() > 0.9
"""
TESTS = {
    "scikit-learn": ["sklearn.tree.tests.test_tree::test_xor"],
    "LightGBM": ["test_lightgbm.py::test_train"],
    "empty": ["test_empty.py::test_empty"],
}
FORKED_TESTS = (
    "sklearn.cluster.tests.test_dbscan::test_dbscan_feature",
    "sklearn.linear_model.tests.test_base::test_linear_regression",
    "sklearn.preprocessing.tests.test_data::test_min_max_scaler_iris",
)


def _build_pytest_command(python, test):
    return f"{python} -m pytest -q -p no:cacheprovider {'' if '.py' in test else '--pyargs'} {test}"


def _time_loop(command, attempt_count, cwd, job_count=CPU_COUNT):
    return time_command(f"seq {attempt_count} | xargs -P {job_count} -I N {command} >/dev/null", cwd).duration


def _time_interleaved(*measurements, round_count=5):
    """Return the median duration of each of `measurements`, which are interleaved because CPU speed varies."""
    durations = [[measurement() for measurement in measurements] for _ in range(round_count)]
    return [statistics.median(samples) for samples in zip(*durations, strict=True)]


def measure_default_mode():
    """Compare the default mode with a parallel loop of pytest."""
    # The pytest loop is fastest in an environment without the plugins in PEER_REQUIREMENTS.
    python = create_environment("pytest<9", *LIBRARIES)
    with TemporaryProject(test_lightgbm_py=LIGHTGBM_TEST_SOURCE) as directory:
        for name in ("scikit-learn", "LightGBM"):
            (test,) = TESTS[name]
            time_command(_build_pytest_command(python, test), directory)
            peer_duration = (
                _time_loop(_build_pytest_command(python, test), PEER_SAMPLE_SIZE, directory)
                * 1000
                / PEER_SAMPLE_SIZE
            )
            repro_duration = time_attempts([test, "--python", python], directory, 1000)
            print_comparison(
                f"1,000 attempts, {name}", repro_duration, "a parallel loop of pytest", peer_duration, "15x"
            )


def _extrapolate_forked_attempts(command, directory):
    """Return the duration of 1,000 attempts, extrapolated from 10 and 110 attempts."""
    short_duration, long_duration = (
        time_command(f"{command} --count {attempt_count}", directory).duration for attempt_count in (10, 110)
    )
    return short_duration + (long_duration - short_duration) * 9.9


def _compare_forked_attempts(test, directory, uses_xdist=True):
    python = create_environment(*PEER_REQUIREMENTS, *LIBRARIES)
    command = f"{_build_pytest_command(python, test)} --forked"
    # The first run compiles the test's bytecode.
    time_command(command, directory)
    durations = {"pytest-forked": _extrapolate_forked_attempts(command, directory)}
    if uses_xdist:
        xdist_result = time_command(f"{command} -n {CPU_COUNT} --count 1000", directory)
        durations["pytest-forked, xdist"] = xdist_result.duration
    fastest_peer = min(durations, key=durations.get)
    repro_duration = time_attempts([test, "--python", python, "--isolation", "fork"], directory, 1000)
    workload = f"1,000 forks, {test.partition('::')[2]}"
    print_comparison(workload, repro_duration, fastest_peer, durations[fastest_peer], "2x")


def measure_fork_mode():
    """Compare `--isolation fork` with pytest-forked on each of FORKED_TESTS."""
    with TemporaryProject() as directory:
        for test in FORKED_TESTS:
            _compare_forked_attempts(test, directory)


def measure_fork_extremes():
    """Compare `--isolation fork` with pytest-forked on a test that uses every CPU, and on an empty test."""
    with TemporaryProject(
        test_lightgbm_py=LIGHTGBM_TEST_SOURCE, test_empty_py=EMPTY_TEST_SOURCE
    ) as directory:
        # Two concurrent attempts with spinning OpenMP threads take forty times as long.
        _compare_forked_attempts(*TESTS["LightGBM"], directory, uses_xdist=False)
        _compare_forked_attempts(*TESTS["empty"], directory)


def measure_emulated_arm():
    """Compare attempts under QEMU with a loop of `docker run`."""
    with TemporaryProject(
        test_lightgbm_py=LIGHTGBM_TEST_SOURCE, repro_yaml="suite:\n  requirements: [lightgbm]\n"
    ) as directory:
        arguments = [*TESTS["LightGBM"], "-p", "debian-12/arm64"]
        (fingerprint,) = time_command([REPRO, *arguments, "-n", 1, "--json", "-"], directory).data[
            "fingerprints"
        ]
        docker_command = f"docker run --rm -e QEMU_CPU={fingerprint['emulated_cpu']} -v {directory}:/work -w /work --entrypoint python {fingerprint['image']}"
        peer_duration = (
            _time_loop(_build_pytest_command(docker_command, arguments[0]), PEER_SAMPLE_SIZE, directory)
            * 200
            / PEER_SAMPLE_SIZE
        )
        print_comparison(
            "200 attempts, LightGBM on emulated arm64",
            time_attempts(arguments, directory, 200),
            "docker run pytest",
            peer_duration,
            "8x",
        )


def measure_gtest():
    """Compare GoogleTest attempts with ctest and with a shell loop."""
    cmake_source = (
        "cmake_minimum_required(VERSION 3.20)\nproject(b CXX)\nenable_testing()\nadd_executable(t t.cc)\n"
    )
    cmake_source += "target_link_libraries(t gtest gtest_main pthread)\nadd_test(NAME t COMMAND t)\n"
    with TemporaryProject(
        CMakeLists_txt=cmake_source, t_cc="#include <gtest/gtest.h>\nTEST(A, B) {}\n"
    ) as directory:
        time_command("cmake -S . -B build && cmake --build build", directory)
        repro_duration, command_duration, ctest_duration, loop_duration = _time_interleaved(
            lambda: time_attempts(["build/t::A.B"], directory, 5000),
            lambda: time_attempts(["--command", "build/t"], directory, 5000),
            lambda: time_command("ctest -Q --repeat until-fail:5000", directory / "build").duration,
            lambda: _time_loop("build/t --gtest_filter=A.B", 5000, directory),
        )
        workload = "5,000 attempts, empty GoogleTest"
        print_comparison(workload, repro_duration, "ctest --repeat until-fail", ctest_duration, "2x")
        print_comparison(workload, repro_duration, "a bare parallel spawn loop", loop_duration, "0.8x")
        print_comparison(
            "5,000 attempts, --command", command_duration, "a bare parallel spawn loop", loop_duration, "0.8x"
        )


def measure_dotnet():
    """Compare .NET attempts with a loop of `dotnet test`."""
    example_directory = REPOSITORY_ROOT / "examples/dotnet_loader"
    arguments = ["LightGbmTakesTheRows", "-p", "debian-12/amd64"]
    (fingerprint,) = time_command([REPRO, *arguments, "-n", 1, "--json", "-"], example_directory).data[
        "fingerprints"
    ]
    test_command = f"dotnet test bin/Debug/net10.0/Loader.TestAdapter.dll --filter {arguments[0]}"
    loop_command = f"docker run --rm -w /work --entrypoint sh {fingerprint['image']} -c 'seq 100 | xargs -P {CPU_COUNT} -I N {test_command}'"
    print_comparison(
        "100 attempts, .NET",
        time_attempts(arguments, example_directory, 100),
        "a parallel loop of dotnet test",
        time_command(loop_command, example_directory).duration,
        "2x",
    )


def measure_startup():
    """Print the time that repro adds to a single attempt."""
    python = create_environment("pytest")
    with TemporaryProject(test_empty_py=EMPTY_TEST_SOURCE) as directory:
        single_attempt_arguments = ["test_empty.py", "-n", "1", "--python", python]
        pytest_argv = [python, "-m", "pytest", "-q", "test_empty.py"]
        nox_argv = [sys.executable, "-m", "nox", "-f", REPOSITORY_ROOT / "noxfile.py", "-s", "repro", "--"]
        for workload, repro_argv, peer_argv, target in (
            ("repro --help, compared with python", [REPRO, "--help"], [sys.executable, "-c", ""], 0.15),
            ("-n 1 on the host, compared with pytest", [REPRO, *single_attempt_arguments], pytest_argv, 0.4),
            ("the same through nox", [*nox_argv, *single_attempt_arguments], pytest_argv, None),
            (
                "-n 1 in a cached container",
                [REPRO, *single_attempt_arguments[:3], "-p", "linux/amd64"],
                pytest_argv,
                1.5,
            ),
        ):
            medians = _time_interleaved(
                *(
                    lambda argv=argv: time_command(argv, directory).duration
                    for argv in (repro_argv, peer_argv)
                ),
                round_count=11,
            )
            target_text = f"  (target +{target} s)" if target else ""
            print(
                f"{workload:44} {medians[0]:.2f} s against {medians[1]:.2f} s: +{medians[0] - medians[1]:.2f} s{target_text}",
                flush=True,
            )


def measure_scaling():
    """Print the duration and memory of very long runs."""
    with TemporaryProject() as directory:
        for requested_count in (10_000, 100_000):
            start_time = time.perf_counter()
            peak_megabytes = measure_peak_megabytes(
                [REPRO, "--command", "true", "-n", requested_count, "--out", requested_count], directory
            )
            duration = time.perf_counter() - start_time
            attempt_count = time_command([REPRO, "report", requested_count, "--json", "-"], directory).data[
                "rows"
            ][0]["attempts"]
            print(
                f"{attempt_count:,} attempts of true: {duration:.1f} s, at most {peak_megabytes:.0f} MB",
                flush=True,
            )

"""The selection of recipes, platforms and packages, and the compiler cache, on stand-in checkouts."""

import signal
import subprocess
import sys
import time

import pytest
from checkout_builders import (
    ONE_ATTEMPT,
    assert_all_rows_pass,
    count_compilations,
    write_lightgbm_checkout,
    write_xgboost_checkout,
)
from harness import FOREIGN, NATIVE, NATIVE_ARCH, WINDOWS, get_notes, get_outcomes, wait_for_result

from repro.backends.provision.build_progress import report_build_progress
from repro.backends.provision.python_environment import resolve_python_environment
from repro.commands.options import MeasurementOptions
from repro.commands.run_config import build_run_config, load_matrix
from repro.model.config import SuiteConfig

PYTHON_TEST = "tests/python_package_test/test_api.py::test_answer"
DEFAULT_CONTAINER = f"debian-13/{NATIVE_ARCH}"
DASK = "dask[array,dataframe,distributed]"


def build_config(directory, *tests, **options):
    return build_run_config(*load_matrix(MeasurementOptions(cwd=directory, tests=tests, **options)))


def get_platforms(config):
    return [str(leg.platform) for leg in config.legs]


@pytest.fixture
def checkout(project, monkeypatch):
    """A LightGBM stand-in whose host environment is this interpreter's, which has no build of it."""
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    return write_lightgbm_checkout(project)


@pytest.mark.parametrize("directory", [".", "python-package", "python-package/lightgbm", "tests/cpp_tests"])
def test_recipe_and_container_are_selected_in_any_directory(checkout, directory):
    config = build_config(checkout.root / directory, "Api.Answers")
    assert (config.suite.root, config.suite.recipe) == (checkout.root, "lightgbm")
    assert get_platforms(config) == [DEFAULT_CONTAINER]
    assert "the host has no testlightgbm" in config.platform_note


def test_installation_prefix_is_not_a_checkout(project):
    project.write_file("include/xgboost/c_api.h", "")
    assert build_config(project.root, "Api.Answers").suite.recipe is None


@pytest.mark.parametrize(
    ("matrix", "recipe", "platform"),
    [
        ("matrix: {threads: 2}", "lightgbm", DEFAULT_CONTAINER),
        ("matrix: {platform: host}", "lightgbm", "host"),
        ("matrix: {include: [{os: debian-11}]}", "lightgbm", f"debian-11/{NATIVE_ARCH}"),
        ("suite: {build: make}", None, "host"),
    ],
)
def test_matrix_keeps_the_recipe_unless_it_has_a_build(checkout, matrix, recipe, platform):
    checkout.write_file("repro.yaml", matrix)
    config = build_config(checkout.root, PYTHON_TEST)
    assert (config.suite.recipe, get_platforms(config)) == (recipe, [platform])


def test_host_is_the_default_if_it_has_the_users_build(checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(checkout.root / "python-package"))
    assert get_platforms(build_config(checkout.root, PYTHON_TEST)) == [DEFAULT_CONTAINER]
    checkout.write_file("lib_lightgbm.so", "")
    checkout.write_file("testlightgbm", "")
    config = build_config(checkout.root, PYTHON_TEST, "Api.Answers")
    assert (get_platforms(config), config.platform_note) == (["host"], None)
    config = build_config(checkout.root, PYTHON_TEST, conditions=("build-type=Debug",))
    assert get_platforms(config) == [DEFAULT_CONTAINER]


@pytest.mark.parametrize(
    ("test", "options", "expected_lines"),
    [
        ("tests/python/test_plain.py::test_plain", {}, {"numpy"}),
        ("tests/python/test_frames.py", {}, {"numpy", "hypothesis", "pandas"}),
        ("tests/distributed", {}, {"numpy", "hypothesis", DASK}),
        ("test_cluster", {}, {"numpy", "hypothesis", DASK}),
        ("*", {}, {"numpy", "hypothesis", "pandas", DASK}),
        ("tests/python/test_plain.py", {"runs_sibling_tests": True}, {"numpy", "hypothesis", "pandas"}),
        ("tests/python/test_plain.py", {"extra_requirements": ("six",)}, {"numpy", "six"}),
        (
            "test_frame",
            {"command": "pytest tests/distributed -k {test}"},
            {"numpy", "hypothesis", "pandas", DASK},
        ),
    ],
)
def test_recipe_installs_only_the_packages_of_the_selected_tests(project, test, options, expected_lines):
    suite = SuiteConfig(write_xgboost_checkout(project).root, recipe="xgboost", **options)
    requirements = resolve_python_environment(suite, {}, "3.13", (test,)).requirements
    assert (set(requirements.lines), requirements.python) == (expected_lines, ">=3.12")


def test_build_options_are_rejected_with_a_custom_build(project):
    project.write_file("repro.yaml", "suite: {build: make, build-options: -DX=1}")
    result = project.run_text("plan")
    assert result.exit_code == 2
    assert "build-options" in result.stderr and "has no effect with build" in result.stderr


@pytest.mark.needs("docker")
def test_missing_sources_are_reported_before_any_build_step(project):
    write_xgboost_checkout(project)
    result = project.run_json("tests/python/test_plain.py", *ONE_ATTEMPT)
    assert "lacks submodules (dmlc-core); run: git submodule update" in get_notes(result.row)
    assert f"the xgboost recipe builds the checkout in {DEFAULT_CONTAINER}" in result.stderr
    assert "installing" not in result.stderr
    project.write_file("dmlc-core/CMakeLists.txt", "")
    assert "there is no tests/cpp" in get_notes(project.run_json("Learner.Basic", *ONE_ATTEMPT).row)


@pytest.mark.needs("docker")
def test_no_file_is_compiled_again_after_a_failed_build_or_a_framework_switch(checkout):
    arguments = ("-p", NATIVE, *ONE_ATTEMPT)
    build_file = (checkout.root / "CMakeLists.txt").read_text()
    failing_command = (
        "add_custom_command(TARGET testlightgbm POST_BUILD COMMAND echo repro: broken COMMAND false)"
    )
    checkout.write_file("CMakeLists.txt", build_file + failing_command)
    assert "repro: broken" in get_notes(checkout.run_json("Api.Answers", *arguments).row)

    checkout.write_file("CMakeLists.txt", build_file)
    result = checkout.run_json("Api.Answers", *arguments)
    assert_all_rows_pass(result)
    assert count_compilations(result.stderr) == (0, 2)
    assert (
        "pytest"
        not in checkout.run_text("shell", "Api.Answers", "-p", NATIVE, stdin_text="ls /opt/venv/bin").stdout
    )

    result = checkout.run_json(f"../{PYTHON_TEST}", *arguments, cwd="python-package")
    assert_all_rows_pass(result)
    assert count_compilations(result.stderr) == (0, 1)


@pytest.mark.long
@pytest.mark.needs("docker")
def test_build_options_reach_the_build_and_verify_uses_the_recipe(checkout):
    checkout.write_file("repro.yaml", "suite: {build-options: -DANSWER=41, extra-requirements: six}")
    result = checkout.run_json(
        f"../{PYTHON_TEST}", "-n", "10", "--out", checkout.root.parent / "run", cwd="tests"
    )
    assert (result.row["platform"], get_outcomes(result.row)) == (DEFAULT_CONTAINER, {"failed": 10})
    assert "41 == 42" in result.group["message"]
    rerun_result = checkout.run_text(*result.row["command"].split()[1:], "--json", "-", cwd="tests")
    assert get_outcomes(rerun_result.row) == {"failed": 10}
    checkout.write_file("repro.yaml", "suite: {extra-requirements: six}")
    assert checkout.run_json("verify", result.data["run"], cwd="tests").data["verdict"] == "fixed"


@pytest.mark.long
@pytest.mark.needs("docker")
def test_interrupted_build_keeps_its_compilations_and_reports_progress(checkout):
    build_file = (checkout.root / "CMakeLists.txt").read_text()
    checkout.write_file(
        "CMakeLists.txt", build_file + "add_custom_command(TARGET testlightgbm POST_BUILD COMMAND sleep 600)"
    )
    arguments = ("Api.Answers", "-p", NATIVE, *ONE_ATTEMPT)
    # A suite that runs as a shell's background job inherits SIG_IGN for SIGINT.
    process = checkout.start_repro(
        *arguments, stdin=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert any("[3/4]" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert wait_for_result(process).exit_code == 130
    checkout.write_file("CMakeLists.txt", build_file)
    assert count_compilations(checkout.run_json(*arguments).stderr) == (0, 2)


@pytest.mark.long
@pytest.mark.parametrize(
    "platform",
    [
        pytest.param(FOREIGN, marks=pytest.mark.needs("arm")),
        pytest.param(WINDOWS, marks=pytest.mark.needs("wine")),
    ],
)
def test_cross_compilers_use_the_cache_across_images(project, platform):
    project.copy_fixture("gtest")
    arguments = ("Outcomes.passes", "-p", platform, *ONE_ATTEMPT)
    assert_all_rows_pass(project.run_json(*arguments))
    project.write_file("repro.yaml", "suite: {setup: 'true', build-options: --no-warn-unused-cli}")
    result = project.run_json(*arguments)
    assert_all_rows_pass(result)
    miss_count, hit_count = count_compilations(result.stderr)
    assert miss_count == 0 and hit_count > 0


@pytest.mark.long
@pytest.mark.needs("docker")
def test_python_extension_is_compiled_through_the_cache(project):
    project.write_file(
        "setup.py",
        "from setuptools import *\nsetup(name='a', version='1', py_modules=[], ext_modules=[Extension('a', ['a.c'])])",
    )
    project.write_file("a.c", f"long created = {time.time_ns()};\n")
    project.write_file("test_a.py", "import os\ndef test_a(): assert 'CCACHE_DIR' not in os.environ")
    arguments = ("test_a.py", "-p", NATIVE, *ONE_ATTEMPT)
    assert count_compilations(project.run_json(*arguments).stderr) == (1, 0)
    project.write_file("repro.yaml", "suite: {extra-requirements: six}")
    result = project.run_json(*arguments)
    assert_all_rows_pass(result)
    assert count_compilations(result.stderr) == (0, 1)


@pytest.mark.parametrize(
    ("chunks", "expected_text"),
    [
        ([], "still running"),
        ([b"first\nsecond\n"], "second"),
        ([b"[1/3] a.o\n[2/", b"3] b.o\nb.cc:1: warning\n"], "[2/3] b.o"),
        ([b"[ 50%] a.o\n", b"warning\n" * 1000], "[ 50%] a.o"),
    ],
)
def test_progress_has_the_elapsed_time_and_the_latest_status(chunks, expected_text):
    messages = []
    with report_build_progress(messages.append, interval=0.01) as consume_output:
        for chunk in chunks:
            consume_output(chunk)
        message_count = len(messages)
        while len(messages) < message_count + 2:
            time.sleep(0.01)
    assert messages[-1].startswith("  0:0") and messages[-1].endswith(f" {expected_text}")

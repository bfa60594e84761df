"""An environment error counts as a test failure only if the user selected the environment."""

import sys

import pytest
from harness import NATIVE, SERIAL_FRESH, deactivate_environment, get_notes, get_outcomes

BACKENDS = ["host", pytest.param(NATIVE, marks=[pytest.mark.needs("docker"), pytest.mark.long])]
PASSING_TEST = "def test_a(): pass"
# Maps a test file name to its source and a substring of the expected note.
INCOMPLETE_CASES = {
    "import": (f"import absent_at_import\n{PASSING_TEST}", "No module named 'absent_at_import'"),
    "body": ("def test_a(): import absent_in_body", "No module named 'absent_in_body'"),
    "wrapped": (
        "import pytest\n@pytest.fixture\ndef client():\n    try:\n        import absent_driver\n"
        "    except ImportError:\n        raise RuntimeError('no client')\ndef test_a(client): pass",
        "No module named 'absent_driver'",
    ),
    "fixture": ("def test_a(mocker): pass", "fixture 'mocker' not found"),
    "async": ("async def test_a(): pass", "async def functions"),
    "library": ("import ctypes\ndef test_a(): ctypes.CDLL('libabsent.so.1')", "libabsent.so.1"),
    "program": ("import subprocess\ndef test_a(): subprocess.run(['absent-program'])", "absent-program"),
    "shell": ("import os\ndef test_a(): assert os.system('absent-tool') == 0", "absent-tool"),
    "child": (
        "import subprocess, sys\ndef test_a():\n"
        "    subprocess.run([sys.executable, '-c', 'import absent_in_child'], check=True, capture_output=True)",
        "No module named 'absent_in_child'",
    ),
    "later_name": (f"from typing import AddedLater\n{PASSING_TEST}", "-c python="),
}
FAILING_CASES = {
    "assertion": "def test_a(): assert \"No module named 'x'\" == ''",
    "own_name": f"from shop import absent\n{PASSING_TEST}",
    "own_module": f"import shop.absent\n{PASSING_TEST}",
    "circular": f"import shop.first\n{PASSING_TEST}",
    "syntax": "def test_a(: pass",
    "fallback": "def fall_back(): 1 / 0\ndef test_a():\n    try:\n        import absent\n    except ImportError:\n        fall_back()",
    "data_file": "def test_a(): open('absent.txt')",
}
# Counts the module's executions in a file outside the checkout.
COUNTER_SOURCE = "import os\nwith open(os.environ['COUNTER'], 'a') as file:\n    file.write('x')\n    count = file.tell()\n"


@pytest.fixture
def bare_project(project):
    project.env["COUNTER"] = str(project.root.parent / "counter")
    project.write_file("pyproject.toml", "")
    return deactivate_environment(project)


def assert_not_run(result, expected_text, row=None):
    row = row or result.row
    assert (list(get_outcomes(row)), row["verdict"]) == (["not_run"], "no-evidence")
    assert expected_text in get_notes(row)
    assert result.exit_code == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_missing_dependencies_are_not_run(bare_project, backend):
    for name, (source, _) in INCOMPLETE_CASES.items():
        bare_project.write_file(f"tests/test_{name}.py", source)
    result = bare_project.run_json("tests", "-p", backend, "-n", "2")
    for name, (_, expected_text) in INCOMPLETE_CASES.items():
        (row,) = (row for row in result.rows if row["test"].startswith(f"tests/test_{name}.py"))
        assert_not_run(result, expected_text, row)
        is_system_dependency = name in ("library", "program", "shell")
        assert ("`system-packages:`" in get_notes(row)) == is_system_dependency


def test_bugs_of_the_project_are_failures(bare_project):
    bare_project.write_file("shop/__init__.py", "")
    bare_project.write_file("shop/first.py", "from shop.second import b\na = 1")
    bare_project.write_file("shop/second.py", "from shop.first import a\nb = 1")
    for name, source in FAILING_CASES.items():
        bare_project.write_file(f"tests/test_{name}.py", source)
    result = bare_project.run_json("tests", "-n", "1", *SERIAL_FRESH)
    assert [get_outcomes(row) for row in result.rows] == [{"failed": 1}] * len(FAILING_CASES)


@pytest.mark.parametrize("backend", BACKENDS)
def test_missing_module_in_conftest_is_not_run_under_a_python_axis(bare_project, backend):
    bare_project.write_file("conftest.py", "import absent_module")
    bare_project.write_file("test_a.py", PASSING_TEST)
    version = "{}.{}".format(*sys.version_info) if backend == "host" else "3.11"
    result = bare_project.run_json("test_a.py::test_a", "-p", backend, "-c", f"python={version}")
    assert_not_run(result, "No module named 'absent_module'")


def test_incomplete_environment_is_detected_in_few_process_starts(bare_project):
    bare_project.write_file("test_a.py", f"{COUNTER_SOURCE}import absent_module\n{PASSING_TEST}")
    result = bare_project.run_json("test_a.py::test_a", "-j", "2")
    assert get_outcomes(result.row) == {"not_run": 100}
    assert len((bare_project.root.parent / "counter").read_text()) < 20


def test_intermittent_import_error_is_a_failure(bare_project):
    bare_project.write_file(
        "test_a.py", f"{COUNTER_SOURCE}if count % 3: import absent_module\n{PASSING_TEST}"
    )
    result = bare_project.run_json("test_a.py::test_a", "-n", "6", *SERIAL_FRESH)
    assert get_outcomes(result.row).keys() == {"passed", "failed"}


@pytest.mark.parametrize("options", [("-c", "env.BACKEND=absent"), ("--before", "test_a.py::test_polluter")])
def test_import_error_under_a_condition_or_neighbor_is_a_failure(bare_project, options):
    bare_project.write_file(
        "test_a.py",
        "import os\ndef test_polluter(): os.environ['BACKEND'] = 'absent'\n"
        "def test_a(): __import__(os.environ.get('BACKEND', 'json'))",
    )
    assert get_outcomes(
        bare_project.run_json("test_a.py::test_a", "-n", "2", *SERIAL_FRESH, *options).row
    ) == {"failed": 2}


@pytest.mark.parametrize("options", [("--python", sys.executable), ("-c", "package.six=1.17.0")])
def test_import_error_in_a_user_selected_environment_is_a_failure(bare_project, options):
    bare_project.write_file("test_a.py", f"import absent_module\n{PASSING_TEST}")
    assert get_outcomes(
        bare_project.run_json("test_a.py::test_a", "-n", "1", *SERIAL_FRESH, *options).row
    ) == {"failed": 1}


def test_python_on_the_path_is_not_a_user_selected_environment(bare_project):
    bare_project.env["PATH"] = f"{sys.prefix}/bin:{bare_project.env['PATH']}"
    bare_project.write_file("test_a.py", "def test_a(): import absent_module")
    result = bare_project.run_json("test_a.py::test_a")
    assert result.get_fingerprint()["interpreter"].startswith(sys.prefix)
    assert_not_run(result, "No module named 'absent_module'")


def test_missing_plugin_option_is_not_run(bare_project):
    bare_project.write_file("pytest.ini", "[pytest]\naddopts = --timeout=5")
    bare_project.write_file("test_a.py", PASSING_TEST)
    assert_not_run(bare_project.run_json("test_a.py"), "unrecognized arguments: --timeout")


def test_failure_without_the_conda_environment_is_not_run(bare_project):
    bare_project.write_file("environment.yml", "dependencies:\n- pip:\n  - six<2")
    bare_project.write_file("test_a.py", "def test_a(): assert False")
    assert_not_run(bare_project.run_json("test_a.py"), "-c environment=environment.yml")


def test_newer_python_syntax_is_distinguished_from_a_syntax_error(project):
    from repro.backends.provision.syntax_version import find_required_python

    assert find_required_python(project.write_file("a.py", "type Count = int"), 0, "3.11") == "3.12"
    assert find_required_python(project.write_file("b.py", "type Count = = int"), 0, "3.11") is None


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the default interpreter parses the type statement")
def test_newer_python_syntax_is_not_run(bare_project):
    bare_project.write_file("test_a.py", f"type Count = int\n{PASSING_TEST}")
    assert_not_run(bare_project.run_json("test_a.py::test_a"), "-c python=3.12")


def test_python_command_gets_an_environment(bare_project):
    bare_project.write_file("pyproject.toml", '[project]\nname = "shop"\nversion = "1"')
    bare_project.write_file("src/shop/__init__.py", "")
    test_case = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): import "
    bare_project.write_file("test_own.py", test_case + "shop")
    bare_project.write_file("test_other.py", test_case + "absent_module")
    result = bare_project.run_json(
        "test_own", "test_other", "--command", "python -m unittest {test}", "-n", "2"
    )
    assert get_outcomes(result.find_row("test_own")) == {"passed": 2}
    assert_not_run(result, "No module named 'absent_module'", result.find_row("test_other"))


def test_unsupported_pytest_is_not_run(bare_project):
    bare_project.write_file("test_a.py", PASSING_TEST)
    assert_not_run(
        bare_project.run_json("test_a.py", "-c", "package.pytest=6.2.5"), "pytest 6.2.5 is unsupported"
    )


@pytest.mark.parametrize("patched_method", ["_get_test_id", "find_items"])
def test_error_in_the_plugin_is_not_run(project, patched_method):
    project.write_file(
        "conftest.py",
        f"""
        def pytest_sessionstart(session):
            for plugin in session.config.pluginmanager.get_plugins():
                if type(plugin).__name__ == "CollectionPlugin":
                    plugin.{patched_method} = None
        """,
    )
    project.write_file("test_a.py", PASSING_TEST)
    result = project.run_json("test_a.py::test_a", "-n", "3", "-j", "1", "--isolation", "fork")
    assert_not_run(result, "repro's pytest plugin raised TypeError")


@pytest.mark.needs("cc")
@pytest.mark.parametrize("backend", BACKENDS)
def test_extension_is_rebuilt_when_its_sources_change(bare_project, backend):
    bare_project.write_file(
        "setup.py",
        "from setuptools import Extension, setup\n"
        "setup(name='native', py_modules=[], ext_modules=[Extension('native', ['native.c'])])",
    )
    bare_project.write_file(
        "native.c",
        """
        #include <Python.h>
        #include "answer.h"
        static PyModuleDef module_definition = {PyModuleDef_HEAD_INIT, "native"};
        PyMODINIT_FUNC PyInit_native(void) {
            PyObject *module = PyModule_Create(&module_definition);
            PyModule_AddIntMacro(module, ANSWER);
            return module;
        }
        """,
    )
    bare_project.write_file("answer.h", "#define ANSWER 41\n")
    bare_project.write_file("test_a.py", "import native\ndef test_a(): assert native.ANSWER == 42")
    failing_result = bare_project.run_json("test_a.py", "-n", "5", "-p", backend, *SERIAL_FRESH)
    assert get_outcomes(failing_result.row) == {"failed": 5}
    assert not list(bare_project.root.glob("*.egg-info"))
    bare_project.write_file("answer.h", "#define ANSWER 42\n")
    verify_result = bare_project.run_text("verify", failing_result.data["run"])
    assert verify_result.exit_code == 0, verify_result.stdout
    assert "rebuilding" not in bare_project.run_json("test_a.py", "-n", "1", "-p", backend).stderr
    bare_project.write_file("answer.h", "#define ANSWER 41\n")
    assert get_outcomes(bare_project.run_json("test_a.py", "-n", "1", "-p", backend, *SERIAL_FRESH).row) == {
        "failed": 1
    }


def test_cached_environment_is_rebuilt_after_its_base_interpreter_is_deleted(bare_project, tmp_path):
    bare_project.env["REPRO_CACHE"] = str(tmp_path / "cache")
    bare_project.write_file("test_a.py", PASSING_TEST)
    assert bare_project.run_json("test_a.py", "-n", "1").exit_code == 0
    (interpreter,) = (tmp_path / "cache").glob("environments/*/bin/python")
    interpreter.unlink()
    interpreter.symlink_to(tmp_path / "deleted/python")
    assert get_outcomes(bare_project.run_json("test_a.py", "-n", "1").row) == {"passed": 1}

"""The environment that repro builds is the one that the project declares, for each packaging tool."""

import functools
import http.server
import sys
import threading
import zipfile

import pytest
from harness import NATIVE, SERIAL_FRESH, deactivate_environment, get_notes, get_outcomes

from repro.backends.provision.python_environment import resolve_python_environment
from repro.errors import UnavailableError, UsageError
from repro.model.config import SuiteConfig
from repro.parsers.build_errors import find_missing_system_dependency
from repro.project.command_line import is_python_command
from repro.project.python_versions import select_python_version
from repro.project.requirements import LocalPackage, RequirementsParser

BACKENDS = ["host", pytest.param(NATIVE, marks=pytest.mark.needs("docker"))]
PROJECT_TABLE = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.10"\n'
BUILD_TABLE = '[build-system]\nrequires = ["flit-core"]\nbuild-backend = "flit_core.buildapi"\n'
UV = f"{sys.executable} -m uv"


@pytest.fixture
def serve_directory():
    """A function that serves a directory on loopback until the test ends, and returns its URL."""
    servers = []

    def start_server(directory):
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


def resolve_environment(project, directory=".", conditions=None, default_python="3.11", **fields):
    suite = SuiteConfig(project.root / directory, **fields)
    return resolve_python_environment(suite, conditions or {}, default_python)


def assert_test_passes(project, test, *options):
    result = project.run_json(test, "-n", "1", *SERIAL_FRESH, *options)
    assert get_outcomes(result.row) == {"passed": 1}, get_notes(result.row) or result.read_log()
    return result


@pytest.mark.parametrize(
    ("name", "content", "expected_lines", "expected_source"),
    [
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\npython = "^3.9"\na = "^1.2"\nb = {version = "~2.1", python = "<3.10"}\n'
            'c = {version = "*", optional = true}\n[tool.poetry.extras]\ntest = ["c"]',
            ["a (>=1.2,<2.0)", 'b (>=2.1,<2.2) ; python_version < "3.10"', "c"],
            "pyproject.toml [test]",
        ),
        ("pyproject.toml", '[tool.poetry.dev-dependencies]\na = "*"', ["a"], "pyproject.toml [dev]"),
        (
            "pyproject.toml",
            PROJECT_TABLE + '[tool.uv]\ndev-dependencies = ["a"]',
            ["a"],
            "pyproject.toml [dev]",
        ),
        (
            "pyproject.toml",
            PROJECT_TABLE
            + '[dependency-groups]\nci = ["a"]\ndocs = ["b"]\n[tool.uv]\ndefault-groups = ["ci"]',
            ["a"],
            "pyproject.toml [ci]",
        ),
        (
            "pyproject.toml",
            PROJECT_TABLE + '[project.optional-dependencies]\ncli = ["c"]\n[dependency-groups]\n'
            'base = ["a"]\ntests = [{include-group = "base"}, "shop[cli]"]\ndev = ["b"]',
            ["a", "c"],
            "pyproject.toml [tests]",
        ),
        (
            "pyproject.toml",
            PROJECT_TABLE + '[tool.pdm.dev-dependencies]\ntest = ["a"]',
            ["a"],
            "pyproject.toml [test]",
        ),
        ("Pipfile", '[packages]\na = "==1"\n[dev-packages]\nb = "*"', ["a (==1)", "b"], "Pipfile [dev]"),
        (
            "tox.ini",
            "[tox]\nrequires = absent-plugin\nenvlist = lint, py{39,311}-v{1,2}, py311-min\n[testenv]\n"
            "deps =\n  v1: a<2\n  v2: a>=2\n  py39: b\n  min: c\n[testenv:lint]\ndeps = d",
            ["a>=2"],
            "tox.ini [py311-v2]",
        ),
        (
            "pyproject.toml",
            PROJECT_TABLE
            + '[project.optional-dependencies]\ncli = ["a"]\n[dependency-groups]\nunit = ["b"]\n'
            '[tool.tox]\nrequires = ["absent-plugin"]\nenv_list = ["3.13", "3.11"]\n[tool.tox.env_run_base]\n'
            'runner = "uv-venv-lock-runner"\nextras = ["cli"]\ndependency_groups = ["unit"]',
            ["a", "b"],
            "pyproject.toml [3.11]",
        ),
        ("tox.toml", 'requires = ["absent-plugin"]\n[env_run_base]\ndeps = ["a"]', ["a"], "tox.toml [py311]"),
        (
            "pyproject.toml",
            PROJECT_TABLE + '[project.optional-dependencies]\ncli = ["c"]\n[tool.hatch.envs.default]\n'
            'dependencies = ["a"]\nfeatures = ["cli"]\n[tool.hatch.envs.test]\nextra-dependencies = ["b"]\n'
            '[[tool.hatch.envs.test.matrix]]\npython = ["3.11", "3.12"]',
            ["a", "b", "c"],
            "pyproject.toml [hatch test.py3.11]",
        ),
    ],
)
def test_declared_requirements_are_selected(project, name, content, expected_lines, expected_source):
    project.write_file(name, content)
    requirements = resolve_environment(project).requirements
    assert list(requirements.lines) == expected_lines
    assert expected_source in requirements.sources
    assert [path.name for path in project.root.iterdir()] == [name]


def test_tox_paths_refer_to_the_checkout(project):
    project.write_file("tox.ini", "[testenv]\ndeps = -r{toxinidir}/ci/packages.txt")
    project.write_file("ci/packages.txt", "a")
    project.write_file("toxfile.py", "raise SystemExit('the project code ran')")
    requirements = resolve_environment(project).requirements
    assert (requirements.lines, requirements.sources) == (("a",), ("tox.ini [py311]", "ci/packages.txt"))


def test_package_of_another_extra_is_installed_only_if_a_test_module_imports_it(project):
    project.write_file(
        "pyproject.toml",
        PROJECT_TABLE + '[project.optional-dependencies]\nall = ["PyYAML>5", "torch", "sphinx"]',
    )
    project.write_file("tests/test_a.py", "import yaml\ndef test_a():\n    import torch")
    assert resolve_environment(project).requirements.lines == ("PyYAML>5",)


def test_uninstallable_package_of_another_test_module_is_omitted(project):
    project.write_file("pyproject.toml", '[dependency-groups]\ntest = ["idna"]\nrelease = ["six==99"]')
    project.write_file("test_release.py", "import six")
    project.write_file("test_a.py", "import idna\ndef test_a(): pass")
    assert_test_passes(deactivate_environment(project), "test_a.py")


def test_unavailable_version_names_the_matrix_key_that_replaces_it(project):
    project.write_file("requirements.txt", "six==99")
    project.write_file("test_a.py", "import six\ndef test_a(): pass")
    assert "under `extra-requirements:`" in get_notes(
        deactivate_environment(project).run_json("test_a.py").row
    )
    project.write_file("repro.yaml", "suite: {extra-requirements: six==1.17.0}")
    assert_test_passes(project, "test_a.py")


@pytest.mark.parametrize(
    ("command", "is_expected"),
    [
        ("A=1 coverage run -m unittest", True),
        ("./runtests.py", True),
        ("bash scripts/python.sh", True),
        ("scripts/python.sh", True),
        ("make test", True),
        ("sh scripts/native.sh", False),
        ("cargo test python", False),
        ("uv run pytest", False),
    ],
)
def test_command_that_runs_python_is_recognized(project, command, is_expected):
    project.write_file("scripts/python.sh", "set -e\nexec python -m unittest")
    project.write_file("scripts/native.sh", "# no python here\n./a.out")
    project.write_file("Makefile", "test:\n\t@$(PYTHON) -m unittest")
    assert is_python_command(SuiteConfig(project.root, command=command)) == is_expected


def test_extra_requirements_are_added_to_the_declared_ones(project):
    project.write_file("requirements.txt", "a>1\nb<2")
    requirements = resolve_environment(project, extra_requirements=("a<3", "b==2")).requirements
    assert requirements.lines == ("a>1", "a<3", "b==2")


def test_test_group_takes_precedence_over_a_contradictory_tox_dependency(project):
    project.write_file("pyproject.toml", '[dependency-groups]\ntest = ["a==2"]')
    project.write_file("tox.ini", "[testenv]\ndeps =\n  a==1\n  b")
    assert resolve_environment(project).requirements.lines == ("a==2", "b")


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        (
            "pyproject.toml",
            'project.dependencies = "six"',
            "project.dependencies must be an array, not 'six'",
        ),
        ("pyproject.toml", "project.dependencies = [1]", "project.dependencies[0] must be a string, not 1"),
        (
            "pyproject.toml",
            "project.requires-python = 3.13",
            "project.requires-python must be a string, not 3.13",
        ),
        (
            "pyproject.toml",
            "project.optional-dependencies = []",
            "project.optional-dependencies must be a table, not []",
        ),
        (
            "pyproject.toml",
            'dependency-groups.test = "a"',
            "dependency-groups.test must be an array, not 'a'",
        ),
        ("requirements-test.txt", "a\n<<<<<<< HEAD\nb", "'<<<<<<< HEAD' is not a requirement"),
    ],
)
def test_invalid_declaration_is_rejected_with_its_file(project, name, content, expected_message):
    path = project.write_file(name, content)
    with pytest.raises(UsageError) as error:
        resolve_environment(project)
    assert str(error.value) == f"{path}: {expected_message}"


def test_existing_egg_info_is_unchanged_by_the_installation(project):
    project.write_file("setup.py", "from setuptools import setup\nsetup(name='shop', py_modules=[])")
    project.write_file("shop.egg-info/requires.txt", "old")
    project.write_file("test_a.py", "def test_a(): pass")
    result = assert_test_passes(deactivate_environment(project), "test_a.py")
    files = {path.name: path.read_text() for path in (project.root / "shop.egg-info").iterdir()}
    assert files == {"requires.txt": "old"}
    assert "egg-info" not in get_notes(result.row) + str(result.data["notes"])


def test_hunt_prints_the_interpreter_once_for_all_its_trials(project):
    project.write_file("test_a.py", "import time\ndef test_a(): assert time.timezone == 0")
    result = project.run_json("hunt", "test_a.py", env={"TZ": "UTC"})
    assert "tz" in result.data["cause"]["conditions"]
    assert result.stderr.count(", with its installed packages") == 1


def test_invalid_requirement_in_a_dependency_group_is_rejected(project):
    project.write_file("pyproject.toml", 'dependency-groups.test = ["six=1.15"]')
    with pytest.raises(UsageError, match=r"(?s)invalid \[dependency-groups\].*six=1\.15"):
        resolve_environment(project)


@pytest.mark.parametrize("table_name", ["dependency-groups", "tool.pdm.dev-dependencies"])
def test_editable_entry_of_a_pdm_group_is_a_local_package(project, table_name):
    project.write_file("pyproject.toml", table_name + '.test = ["a", "-e file:///${PROJECT_ROOT}/library"]')
    requirements = resolve_environment(project).requirements
    assert (requirements.lines, requirements.local_packages) == (("a",), (LocalPackage("library"),))


def test_cyclic_dependency_groups_are_rejected(project):
    project.write_file("pyproject.toml", '[dependency-groups]\ntest = [{include-group = "test"}]')
    with pytest.raises(UsageError, match=r"pyproject\.toml: invalid \[dependency-groups\]: Cyclic"):
        resolve_environment(project)


@pytest.mark.parametrize(
    ("line", "expected_package"),
    [
        ("-e .[a, b]", LocalPackage(".", ("a", "b"))),
        ("../library  # a comment", LocalPackage("../library")),
        ("-e plugins/first", LocalPackage("plugins/first")),
        ("name[a] @ file://{root}/my%20library ; python_version > '3'", LocalPackage("my library", ("a",))),
        ("-e file://{root}/library#egg=name", LocalPackage("library")),
        ("git+https://example.invalid/a.git#egg=a", None),
        ("name @ https://example.invalid/a.whl", None),
    ],
)
def test_local_requirement_lines_are_recognized(tmp_path, line, expected_package):
    parser = RequirementsParser(tmp_path)
    parser.add_lines([line.format(root=tmp_path)], tmp_path)
    assert (parser.local_packages, parser.lines) == (
        ([expected_package], []) if expected_package else ([], [line])
    )


@pytest.mark.parametrize(
    ("requirement", "expected_version"),
    [(">=3.12", "3.12"), (">=3.8,<3.11", "3.10"), (">=3.11.4", "3.11"), ("==3.12.4", "3.12.4")],
)
def test_requires_python_selects_the_nearest_version(project, requirement, expected_version):
    project.write_file("pyproject.toml", PROJECT_TABLE.replace(">=3.10", requirement))
    assert f"python={expected_version}" in resolve_environment(project).conda_request.specs


def test_python_older_than_the_worker_is_unavailable():
    with pytest.raises(UnavailableError, match=r"requires Python <3\.8"):
        select_python_version("<3.8", "3.11")


LOCK_COMMANDS = {
    "uv.lock": f"{UV} lock",
    "poetry.lock": f"POETRY_VIRTUALENVS_CREATE=0 {UV} tool run poetry lock",
    "pdm.lock": f"{UV} tool run pdm lock -G :all",
}


@pytest.mark.parametrize(
    "lock_name",
    ["uv.lock", *(pytest.param(name, marks=pytest.mark.long) for name in ("poetry.lock", "pdm.lock"))],
)
def test_lock_file_pins_versions_and_git_commits(project, serve_directory, lock_name):
    project.write_file(
        "../library/pyproject.toml",
        PROJECT_TABLE.replace("shop", "library") + 'description = "a"\n' + BUILD_TABLE,
    )
    project.write_file("../library/library.py", "STATE = 'locked'")
    commit_command = "cd ../library; git init -qb main; git add -A; git -c user.name=t -c user.email=t@example.invalid commit -qm a; git update-server-info"
    project.run_shell(commit_command)
    url = f"git+{serve_directory(project.root.parent)}/library/.git@main"
    tables = (
        f'{PROJECT_TABLE}dependencies = ["library @ {url}"]\n[dependency-groups]\ntest = ["six==1.15.0"]\n'
    )
    project.write_file("pyproject.toml", tables)
    project.run_shell(LOCK_COMMANDS[lock_name])
    if lock_name == "uv.lock":
        project.write_file(
            "pyproject.toml", tables.replace("==1.15.0", "") + '[tool.uv]\nrequired-version = "==0.1"'
        )
    project.write_file("../library/library.py", "STATE = 'later'")
    project.run_shell(commit_command)
    project.write_file(
        "test_a.py",
        "import library, six\ndef test_a(): assert (library.STATE, six.__version__) == ('locked', '1.15.0')",
    )
    result = assert_test_passes(deactivate_environment(project), "test_a.py")
    assert f"with packages from pyproject.toml [test], {lock_name}\n" in result.stderr


def test_outdated_lock_file_keeps_the_versions_that_are_still_allowed(project):
    project.write_file("pyproject.toml", PROJECT_TABLE + 'dependencies = ["six==1.15.0", "idna==3.4"]')
    project.run_shell(LOCK_COMMANDS["uv.lock"])
    project.write_file("pyproject.toml", PROJECT_TABLE + 'dependencies = ["six>=1.16", "idna"]')
    requirements = resolve_environment(project).requirements
    assert (requirements.constraints, requirements.sources[-1]) == (("idna==3.4",), "uv.lock (except six)")


@pytest.mark.parametrize("backend", BACKENDS)
def test_workspace_member_gets_its_siblings_and_python_version(project, backend):
    def write_member(name, extra_text):
        table = f'[project]\nname = "{name}"\nversion = "99"\ndescription = "a"\n{extra_text}\n{BUILD_TABLE}'
        project.write_file(f"packages/{name}/pyproject.toml", table)
        return project.write_file(f"packages/{name}/src/{name}/__init__.py", "STATE = 1")

    project.write_file(
        "pyproject.toml",
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n[tool.uv.sources]\nidna.workspace = true\nsix.workspace = true',
    )
    write_member("shop", 'dependencies = ["idna"]\nrequires-python = "==3.10.*"')
    write_member("idna", 'dependencies = ["six"]')
    transitive_source = write_member("six", "")
    test = "packages/shop/test_a.py"
    project.write_file(
        test, "import sys, shop, six\ndef test_a(): assert (six.STATE, sys.version_info[:2]) == (1, (3, 10))"
    )
    result = assert_test_passes(deactivate_environment(project), test, "-p", backend)
    assert "CPython 3.10." in result.stderr
    assert "with packages from pyproject.toml, ../idna, ../six\n" in result.stderr
    transitive_source.write_text("STATE = 22")
    assert get_outcomes(project.run_json(test, "-p", backend, "-n", "1", *SERIAL_FRESH).row) == {"failed": 1}


@pytest.mark.needs("cc")
def test_path_dependency_is_rebuilt_when_its_sources_change(project):
    project.write_file("requirements.txt", "-e ../library")
    project.write_file(
        "../library/setup.py",
        "from setuptools import Extension, setup\nsetup(name='native', ext_modules=[Extension('native', ['native.c'])])",
    )
    deactivate_environment(project)
    for text in ("first", "second"):
        project.write_file(
            "../library/native.c",
            f'''#include <Python.h>
            static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "native", "{text}"}};
            PyMODINIT_FUNC PyInit_native(void) {{ return PyModule_Create(&definition); }}''',
        )
        project.write_file("test_a.py", f"import native\ndef test_a(): assert native.__doc__ == '{text}'")
        assert_test_passes(project, "test_a.py")


@pytest.fixture
def index_url(tmp_path, serve_directory):
    """A package index on loopback, with a release of six that no public index has."""
    directory = tmp_path / "index/six"
    directory.mkdir(parents=True)
    with zipfile.ZipFile(directory / "six-0.0.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("six.py", "ORIGIN = 'private'")
        wheel.writestr("six-0.0.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: six\nVersion: 0.0.1\n")
        wheel.writestr(
            "six-0.0.1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("six-0.0.1.dist-info/RECORD", "")
    return serve_directory(directory.parent)


@pytest.mark.parametrize(
    "template",
    [
        PROJECT_TABLE + 'dependencies = ["six"]\n[tool.uv.sources]\nsix.index = "own"\n'
        '[[tool.uv.index]]\nname = "own"\nurl = "URL"\nexplicit = true',
        '[tool.poetry.dependencies]\nsix = {version = "*", source = "own"}\n'
        '[[tool.poetry.source]]\nname = "own"\nurl = "URL"\npriority = "explicit"',
    ],
    ids=["uv", "poetry"],
)
def test_package_comes_from_the_index_that_the_project_names(project, index_url, template):
    project.write_file("pyproject.toml", template.replace("URL", index_url))
    project.write_file("test_a.py", "import six\ndef test_a(): assert six.ORIGIN == 'private'")
    assert_test_passes(deactivate_environment(project), "test_a.py")


@pytest.mark.needs("cc")
@pytest.mark.parametrize(
    "backend", ["host", pytest.param(NATIVE, marks=[pytest.mark.needs("docker"), pytest.mark.long])]
)
def test_missing_header_is_named_with_the_matrix_key(project, backend):
    project.write_file(
        "setup.py",
        "from setuptools import Extension, setup\nsetup(name='a', ext_modules=[Extension('a', ['a.c'])])",
    )
    project.write_file("a.c", "#include <absent/api.h>\n")
    project.write_file("test_a.py", "def test_a(): pass")
    result = deactivate_environment(project).run_json("test_a.py", "-p", backend)
    assert result.exit_code == 3
    assert "needs the header absent/api.h" in get_notes(result.row)
    assert "`system-packages:`" in get_notes(result.row)


@pytest.mark.parametrize(
    ("output", "expected_description"),
    [
        ("a.c:1:10: fatal error: 'ffi.h' file not found", "the header ffi.h"),
        ("/usr/bin/ld: cannot find -lpq: No such file or directory", "the library libpq"),
        ("Package 'cairo', required by 'virtual:world', not found", "the development files of cairo"),
        ("No package 'cairo' found", "the development files of cairo"),
        ("Error: pg_config executable not found.", "the program pg_config"),
        ("/bin/sh: 1: swig: not found", "the program swig"),
        ("error: can't find Rust compiler", "a Rust compiler"),
        ("a.c:1:10: fatal error: ../src/own.h: No such file or directory", None),
        ("a.c:1:1: error: expected ';'", None),
    ],
)
def test_build_output_names_the_missing_system_dependency(output, expected_description):
    assert find_missing_system_dependency(output) == expected_description

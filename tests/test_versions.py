"""Version conditions: each row runs with the versions that its label states."""

import json
from pathlib import Path

import pytest
from harness import NATIVE, SERIAL_FRESH, get_notes

from repro.project.dotnet import get_sdk_version_spec
from repro.project.environment_files import read_environment_file

ONE_ATTEMPT = ("test_a.py", "-n", "1", *SERIAL_FRESH)
NEEDS_DOCKER = pytest.mark.needs("docker")


@pytest.fixture
def project(project):
    project.write_file(
        "pyproject.toml",
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "shop"\nversion = "1"\ndependencies = ["six>=1.16"]',
    )
    project.write_file("shop/__init__.py", "")
    project.write_file(
        "test_a.py", "import six, sys\ndef test_a(): assert not f'{six.__version__} {sys.version}'"
    )
    return project


def get_reported_versions(result):
    """Return the versions of six and of Python that each row's attempt reported."""
    assert all(row["failures"] for row in result.rows), [get_notes(row) for row in result.rows]
    records = map(json.loads, Path(result.data["run"], "run.jsonl").read_text().splitlines())
    attempts = sorted((record["row"], record["message"]) for record in records if record["kind"] == "attempt")
    return [message.partition("'")[2].split()[:2] for _, message in attempts]


@pytest.mark.parametrize("backend", ["host", pytest.param(NATIVE, marks=[NEEDS_DOCKER, pytest.mark.long])])
def test_package_condition_overrides_the_declared_version(project, backend):
    result = project.run_json(
        *ONE_ATTEMPT, "-p", backend, "-c", "package.six=1.15.0", "-c", "package.Six=1.17.0"
    )
    assert [six_version for six_version, _ in get_reported_versions(result)] == ["1.15.0", "1.17.0"]


@pytest.mark.parametrize("backend", ["host", pytest.param(NATIVE, marks=[NEEDS_DOCKER, pytest.mark.long])])
def test_python_condition_selects_the_interpreter(project, backend):
    ((_, python_version),) = get_reported_versions(
        project.run_json(*ONE_ATTEMPT, "-p", backend, "-c", "python=3.10")
    )
    assert python_version.startswith("3.10.")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ci/old.txt", "six==1.14.0"),
        (
            "uv.lock",
            'version = 1\n[[package]]\nname = "six"\nversion = "1.16.0"\n[[package]]\nname = "pywin32"\nversion = "1"',
        ),
        ("environment.yml", "dependencies:\n- python=3.10\n- pip:\n  - six==1.14.0"),
    ],
)
def test_environment_file_selects_the_versions(project, name, content):
    project.write_file(name, content)
    ((six_version, python_version),) = get_reported_versions(
        project.run_json(*ONE_ATTEMPT, "-c", f"environment={name}")
    )
    assert six_version in content
    assert python_version.startswith("3.10.") == name.endswith(".yml")


def test_as_of_selects_the_releases_of_that_date(project):
    ((six_version, _),) = get_reported_versions(project.run_json(*ONE_ATTEMPT, "-c", "as-of=2024-06-01"))
    assert six_version == "1.16.0"


def test_nonexistent_version_is_unavailable(project):
    result = project.run_json(*ONE_ATTEMPT, "-c", "package.six=99")
    assert result.exit_code == 3
    assert "six==99" in get_notes(result.row)


def test_release_shadowed_by_the_checkout_is_rejected(project):
    project.write_file("six.py", "__version__ = 'mine'")
    assert "from the checkout" in get_notes(project.run_json(*ONE_ATTEMPT, "-c", "package.six=1.17.0").row)


@pytest.mark.parametrize(
    ("name", "content", "expected_lines"),
    [
        (
            "Pipfile.lock",
            '{"default": {"a": {"version": "==1", "markers": "m"}, "b": {"path": "."}}}',
            ["a==1 ; m"],
        ),
        (
            "pylock.toml",
            'lock-version = "1.0"\n[[packages]]\nname = "a"\nversion = "1"\nmarker = "m"',
            ["a==1 ; (m)"],
        ),
        (
            "pylock.toml",
            'lock-version = "1.0"\n[[packages]]\nname = "a"\nvcs = {type = "git", url = "https://h.invalid/a", commit-id = "1f"}',
            ["a @ git+https://h.invalid/a@1f"],
        ),
        (
            "poetry.lock",
            '[[package]]\nname = "a"\nversion = "1"\nmarkers = {main = "m", dev = "n"}',
            ["a==1 ; (m) or (n)"],
        ),
        ("uv.lock", '[[package]]\nname = "me"\nversion = "1"\nsource = {editable = "."}', []),
    ],
)
def test_lock_file_is_parsed_to_requirement_lines(project, name, content, expected_lines):
    assert list(read_environment_file(project.write_file(name, content)).lines) == expected_lines


@pytest.mark.parametrize(
    ("content", "expected_spec"),
    [
        ("{}", "*"),
        ('{"sdk": {"version": "8.0.302"}} // the default policy', ">=8.0.302,<8.0.400"),
        ('\ufeff{"sdk": {"version": "8.0.100", "rollForward": "latestFeature"}}', ">=8.0.100,<8.1"),
        ('{"sdk": {"version": "8.0.100", "rollForward": "disable"}}', "==8.0.100"),
        ('{"sdk": {"version": "8.0.100", "rollForward": "major"}}', ">=8.0.100"),
        ('{"tools": {"dotnet": "10.0.100-preview.3"}, "url": "https://x"}', ">=10.0.100,<10.1"),
    ],
)
def test_global_json_is_converted_to_a_version_spec(project, content, expected_spec):
    project.write_file("global.json", content)
    assert get_sdk_version_spec(project.root, {}) == expected_spec

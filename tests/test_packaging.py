"""An installed repro works without the checkout."""

import json
import shutil
import sys

import pytest
from harness import REPOSITORY_ROOT

UV = f"{sys.executable} -m uv --quiet"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_with_its_packaged_data(project, tmp_path, source):
    source_directory = tmp_path / "source"
    for name in ("repro", "matrix", "containers"):
        shutil.copytree(
            REPOSITORY_ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source_directory)
    if source == "wheel":
        project.run_shell(f"{UV} build --wheel --out-dir .. {source_directory}")
        requirement = next(tmp_path.glob("*.whl"))
    else:
        project.run_shell(
            f"cd {source_directory} && git init -q && git add -A && git -c user.name=t -c user.email=t@example.invalid commit -qm all"
        )
        requirement = f"git+{source_directory.as_uri()}"
    project.run_shell(
        f"{UV} venv --python {sys.executable} ../env && {UV} pip install --python ../env {requirement}"
    )
    shutil.rmtree(source_directory)
    project.write_file("test_a.py", "def test_a(): assert 0")
    project.run_shell("../env/bin/repro init --github")
    nox_command = "../env/bin/nox -s repro -- test_a.py -m default -p host -n 1 --python $VIRTUAL_ENV --html a.html --json - || true"
    assert json.loads(project.run_shell(nox_command))["rows"][0]["failures"] == 1
    assert len(json.loads(project.run_shell("../env/bin/repro plan xgboost"))["include"]) == 2
    assert len(list(tmp_path.glob("env/lib/*/site-packages/repro/data/containers/*/recipe.toml"))) == 3
    assert "`dask` extra" in project.run_shell(
        "../env/bin/repro test_a.py --scheduler 127.0.0.1:1 2>&1 || true"
    )


@pytest.mark.parametrize(
    "platform", ["x86_64-unknown-linux-musl", "aarch64-apple-darwin", "x86_64-apple-darwin"]
)
def test_every_dependency_has_a_wheel(project, platform):
    project.env["MACOSX_DEPLOYMENT_TARGET"] = "14.0"
    options = f"--dry-run --target packages --only-binary :all: --python-platform {platform}"
    project.run_shell(
        f"{UV} pip install {options} --python {sys.executable} -r {REPOSITORY_ROOT / 'pyproject.toml'}"
    )


@pytest.mark.needs("linux", "/usr/bin/python3")
def test_noxfile_imports_from_its_environment_under_the_system_python(project):
    project.write_file(
        "check.py",
        f"""
        import pathlib, runpy, sys, unittest.mock, venv
        sys.modules["nox"] = sys.modules["nox.virtualenv"] = unittest.mock.MagicMock()
        venv.create("environment", symlinks=True)
        next(pathlib.Path("environment").glob("lib/*/site-packages")).joinpath("installed_module.py").touch()
        runpy.run_path("{REPOSITORY_ROOT / "noxfile.py"}")["_prepend_site_packages"]("environment")
        import installed_module
        """,
    )
    project.run_shell("/usr/bin/python3 check.py")

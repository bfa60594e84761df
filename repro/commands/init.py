"""`repro init`: adds a matrix, nox sessions and a workflow to a project. No file is overwritten."""

import re
from pathlib import Path
from typing import Any

from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import InitOptions
from repro.errors import ExitCode, UsageError
from repro.project.root import MATRIX_NAMES, find_default_matrix, find_project_root

_MATRIX = """\
# The platforms on which `repro run TEST` reruns a test. `-p host` selects one of them.
matrix:
  platform: [host, debian-12/amd64, debian-12/arm64]
  # Any condition can be an axis, and include and exclude work as in GitHub Actions:
  # env.OMP_NUM_THREADS: [1, 8]

suite:
  framework: pytest
  # Containers get the project's declared dependencies, pytest, and an editable install. To change that:
  # system-packages: [libgomp1]
  # requirements: [-r requirements-test.txt]
  # build: [pip install .]

defaults:
  attempts: 100
"""
_SESSION = '''

@nox.session(name="repro", venv_backend="none", default=False)
{matrix}def rerun_with_repro(session: nox.Session) -> None:
    """Rerun tests across the matrix in repro.yaml: nox -s repro -- TEST-ID"""
    try:
        from repro.cli import main
    except ImportError:
        session.error("install ci-repro in the environment that nox runs in")
    # nox has changed to this file's directory, and session.run would turn every exit code into 1.
    session.chdir(session.invoked_from)
    raise SystemExit(main(["matrix" if session.name == "matrix" else "run", *session.posargs]))
'''
# The first steps of each job in the workflow.
_SETUP_STEPS = """\
      - uses: actions/checkout@v4
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - name: Install repro
        run: python -m pip install "${REPRO_SOURCE:?set the variable REPRO_SOURCE to the git URL of repro}"
      - uses: actions/cache/restore@v4
        with:
          path: .repro/history.sqlite
          key: repro-history-
          restore-keys: repro-history-
          enableCrossOsArchive: true"""
_WORKFLOW_PATH = ".github/workflows/repro.yml"
_MATRIX_SESSION = '@nox.session(name="matrix", venv_backend="none", default=False)\n'


def _has_session(noxfile: bytes, name: bytes) -> bool:
    return bool(re.search(rb"""(?m)^def %s\(|name=["']%s["']""" % (name, name), noxfile))


def initialize_project(options: InitOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Write the missing files, and return the action taken for each. The actions are public JSON values."""
    root = find_project_root(options.cwd, options.cwd)
    existing_matrix, noxfile = find_default_matrix(root), root / "noxfile.py"
    try:
        if existing_matrix is None:
            (root / MATRIX_NAMES[0]).write_text(_MATRIX)
        actions = {
            existing_matrix or root / MATRIX_NAMES[0]: "kept as it is" if existing_matrix else "written"
        }
        actions[noxfile] = _add_session(noxfile)
        if options.adds_workflow:
            actions[root / _WORKFLOW_PATH] = _add_workflow(root / _WORKFLOW_PATH)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error
    return CommandResult(ExitCode.OK, {"files": {str(path): action for path, action in actions.items()}})


def _add_session(noxfile: Path) -> str:
    content = noxfile.read_bytes() if noxfile.exists() else b""
    if _has_session(content, b"repro"):
        return "kept as it is; it has a repro session"
    has_import = re.search(rb"^import nox\s*(#.*)?$", content, re.MULTILINE)
    addition = (
        ("\n" if content and not content.endswith(b"\n") else "")
        + ("" if has_import else "import nox\n")
        + _SESSION.format(matrix="" if _has_session(content, b"matrix") else _MATRIX_SESSION)
    )
    with noxfile.open("a", newline="\r\n" if b"\r\n" in content else "\n") as file:
        file.write(addition)
    return "the repro session was added" if content else "written"


def _add_workflow(path: Path) -> str:
    if path.exists():
        return "kept as it is"
    template, install_url = Path(__file__).with_name("workflow.yml").read_text(), _find_install_url()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(template.replace("@SET_UP@", _SETUP_STEPS).replace("@SOURCE@", install_url))
    return (
        "written"
        if install_url
        else "written; set the repository's variable REPRO_SOURCE to a git URL or a wheel of repro"
    )


def _find_install_url() -> str:
    """Return the git URL that repro was installed from, or "" if a CI runner could not fetch it."""
    # The distribution name alone is unsafe: an index may have an unrelated package with that name.
    import importlib.metadata
    import json

    for distribution in importlib.metadata.distributions(name="ci-repro"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if (
            match := re.fullmatch(r"https://(?:[^/]*@)?([\w./:~-]+)", origin.get("url", ""))
        ) and "vcs_info" in origin:
            return f"git+https://{match[1]}@{origin['vcs_info']['commit_id']}"
    return ""

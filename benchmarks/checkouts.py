"""How many source distributions of popular packages run a test with no configuration."""

import ast
import hashlib
import os
import re
import shutil
import tarfile
import tomllib
import urllib.request

from benchmarks.harness import REPRO, TemporaryProject, time_command
from repro.backends.provision.uv import run_uv
from repro.model.host import get_host_architecture
from repro.store.cache import get_cache_directory

# Frequently downloaded packages. Their order is drawn from the seed.
_POPULATION = """
aiohttp aiosignal alembic annotated-types anyio apscheduler arrow asgiref astroid async-timeout attrs authlib babel
bcrypt beautifulsoup4 bidict black bleach blinker boltons build cachecontrol cachetools cattrs cffi chardet
charset-normalizer click cloudpickle colorama colorlog coverage croniter cssselect dataclasses-json decorator deepdiff
defusedxml deprecated dill distro dnspython docstring-parser docutils email-validator environs execnet factory-boy faker
fastapi fastjsonschema filelock flake8 flask flask-cors freezegun frozenlist fsspec gitpython graphql-core greenlet
gunicorn h11 h2 hpack httpcore httpx humanize idna importlib-metadata inflect iniconfig isodate isort itsdangerous jedi
jinja2 jmespath joblib jsonpatch jsonpickle jsonschema keyring loguru mako markdown markdown-it-py markupsafe
marshmallow mistune more-itertools msgpack multidict networkx oauthlib packaging paramiko parso pathspec pendulum pexpect
pint platformdirs pluggy prometheus-client prompt-toolkit psutil pycodestyle pycparser pydantic pydantic-settings pyflakes
pygments pyjwt pyparsing pyproject-hooks pyrsistent pytest-asyncio pytest-mock python-dateutil python-dotenv
python-multipart python-slugify pyyaml redis referencing requests requests-oauthlib requests-toolbelt responses rich
rsa semver simplejson smart-open sniffio soupsieve sqlparse starlette structlog tabulate tenacity termcolor tomlkit toolz
tornado tqdm traitlets trio typeguard typer tzlocal urllib3 uvicorn validators virtualenv watchdog wcwidth webob
websocket-client websockets werkzeug wrapt wsproto xmltodict yarl zipp
""".split()  # noqa: SIM905
_SAMPLE_SIZE = 30
_MAX_TESTS = 3
_TEST_FUNCTION = re.compile(r"^\s*(?:async )?def test", re.MULTILINE)


def _shuffle(names, seed):
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())


def _download_source(name):
    """Return the cached archive of the latest source distribution of `name`."""
    path = get_cache_directory("tools") / f"bench-sdist-{name}.tar.gz"
    if not path.exists():
        with TemporaryProject(requirements_in=name) as directory:
            options = ("--no-deps", "--format", "pylock.toml", "--python-version", "3.13", "requirements.in")
            (package,) = tomllib.loads(run_uv(directory, f"finding {name}", "pip", "compile", *options))[
                "packages"
            ]
        with urllib.request.urlopen(package["sdist"]["url"]) as response:
            path.write_bytes(response.read())
    return path


def _list_test_files(root):
    """Return the test files in the project's own test directories."""
    return [
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if re.fullmatch(r"test_.*|.*_test", path.stem)
        and not {"examples", "docs", "docs_src", "data", "fixtures"} & set(path.relative_to(root).parts)
        and _TEST_FUNCTION.search(path.read_text(errors="replace"))
    ]


def draw_projects(directory, seed):
    """Yield the root of each sampled project, extracted into `directory`, and its drawn test files."""
    project_count = 0
    for name in _shuffle(_POPULATION, seed):
        shutil.rmtree(directory / name, ignore_errors=True)
        with tarfile.open(_download_source(name)) as archive:
            archive.extractall(directory / name, filter="data")
        (root,) = (directory / name).iterdir()
        if test_files := _list_test_files(root):
            yield root, _shuffle(test_files, seed)[:_MAX_TESTS]
            project_count += 1
            if project_count == _SAMPLE_SIZE:
                return


def _select_test(root, test_file):
    """Return the id of the first test function or method in `test_file`, or else `test_file`."""
    for node in ast.parse((root / test_file).read_bytes()).body:
        members = node.body if isinstance(node, ast.ClassDef) and "Test" in node.name else [node]
        for member in members:
            if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef) and member.name.startswith("test"):
                return "::".join([test_file, *dict.fromkeys((node.name, member.name))])
    return test_file


def run_project(root, test_files, platform):
    """Return the index of the first of `test_files` whose test passes on `platform`, or None, and the last output."""
    for index, test_file in enumerate(test_files):
        argv = [REPRO, "run", _select_test(root, test_file), "-p", platform, "-n", "1", "-j", "1"]
        result = time_command(
            [*argv, "--isolation", "fresh", "-c", "network=none", "--json", "-"],
            root,
            allowed_exit_codes=None,
        )
        rows = result.data.get("rows", ()) if result.output else ()
        if result.exit_code == 0 and any(row["outcomes"]["passed"] for row in rows):
            return index, ""
        problem = f"exit code {result.exit_code}: {[row['notes'] or row['outcomes'] for row in rows[:1]]}"
    return None, problem


def measure_checkouts():
    """Print how many of the projects pass a test on the host and in a container. REPRO_SEED draws another sample."""
    with TemporaryProject() as directory:
        projects = list(draw_projects(directory, os.environ.get("REPRO_SEED", "1")))
        for platform in ("host", f"debian-12/{get_host_architecture()}"):
            indexes = []
            for root, test_files in projects:
                index, problem = run_project(root, test_files, platform)
                indexes.append(index)
                if problem:
                    print(f"{platform}: {root.name}: {problem[:600]}", flush=True)
            passing_count = len(indexes) - indexes.count(None)
            print(
                f"{platform}: {passing_count} of {len(indexes)} pass, {indexes.count(0)} with the first test  (target 27)"
            )

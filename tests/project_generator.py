"""Generates small pytest projects whose failure rates in a serial loop of fresh processes are known."""

import random
from dataclasses import dataclass, field

REQUIREMENTS = (
    "numpy",
    "pytest-cov",
    "pytest-randomly",
    "pytest-rerunfailures",
    "pytest-timeout",
    "pytest-xdist",
)
PLUGIN_OPTIONS = (
    "",
    "",
    "-p pytest_randomly",
    "-p xdist.plugin -p pytest_rerunfailures -n 2",
    "-p pytest_cov.plugin --cov=.",
    "-p pytest_timeout --timeout 300",
    "--capture=sys -W error",
)
IMPORTS = "import atexit, os, pathlib, random, shutil, subprocess, tempfile, uuid\nimport pytest\n"
CONFIG_FIXTURE = (
    "@pytest.fixture\ndef directory(pytestconfig): return pathlib.Path(pytestconfig.data_directory)\n"
)
GLOBAL_FIXTURE = "@pytest.fixture\ndef directory(): return pathlib.Path(DIRECTORY)\n"


def _create_scoped_fixture(scope):
    return (
        f"@pytest.fixture(scope={scope!r})\n"
        "def directory():\n"
        "    with tempfile.TemporaryDirectory() as name: yield pathlib.Path(name)\n"
    )


# Each value defines the fixture `directory`, which is empty in every fresh process.
DIRECTORY_FIXTURES = {
    **{f"{scope}-fixture": _create_scoped_fixture(scope) for scope in ("function", "module", "session")},
    "import": "DIRECTORY = tempfile.mkdtemp()\n" + GLOBAL_FIXTURE,
    "import-atexit": "DIRECTORY = tempfile.mkdtemp()\natexit.register(shutil.rmtree, DIRECTORY)\n"
    + GLOBAL_FIXTURE,
    "import-finalizer": (
        "OWNER = tempfile.TemporaryDirectory()\natexit.register(OWNER.cleanup)\nDIRECTORY = OWNER.name\n"
        + GLOBAL_FIXTURE
    ),
    "import-checkout-reset": (
        "DIRECTORY = 'data'\nshutil.rmtree(DIRECTORY, ignore_errors=True)\nos.mkdir(DIRECTORY)\n"
        + GLOBAL_FIXTURE
    ),
    "configure": (
        "def pytest_configure(config): config.data_directory = tempfile.mkdtemp()\n"
        "def pytest_unconfigure(config): shutil.rmtree(config.data_directory)\n" + CONFIG_FIXTURE
    ),
    "configure-cleanup": (
        "def pytest_configure(config):\n"
        "    config.data_directory = tempfile.mkdtemp()\n"
        "    config.add_cleanup(lambda: shutil.rmtree(config.data_directory))\n" + CONFIG_FIXTURE
    ),
    "session-checkout": (
        "DIRECTORY = 'data'\n"
        "def pytest_sessionstart(): os.mkdir(DIRECTORY)\n"
        "def pytest_sessionfinish(): shutil.rmtree(DIRECTORY)\n" + GLOBAL_FIXTURE
    ),
    "session-subprocess": (
        "DIRECTORY = 'data'\n"
        "def pytest_sessionstart(): subprocess.run(['mkdir', DIRECTORY], check=True)\n"
        "def pytest_sessionfinish(): subprocess.run(['rm', '-r', DIRECTORY], check=True)\n" + GLOBAL_FIXTURE
    ),
}
# In these templates, {name} is unique to the test. Each value is module-level code and an expression in [0, 1).
RANDOM_SOURCES = {
    "urandom": ("", "int.from_bytes(os.urandom(4), 'big') / 2**32"),
    "uuid": ("", "uuid.uuid4().int % 1000 / 1000"),
    "random": ("", "random.random()"),
    "numpy": ("import numpy.random", "numpy.random.rand()"),
    "module-generator": ("{name}_generator = random.Random()", "{name}_generator.random()"),
    "module-default-rng": (
        "import numpy.random\n{name}_rng = numpy.random.default_rng()",
        "{name}_rng.random()",
    ),
    "import-random": ("{name}_draw = random.random()", "{name}_draw"),
    "hash": ("", "hash('{name}') % 1000 / 1000"),
    "session-fixture": (
        "@pytest.fixture(scope='session')\ndef {name}_value(): return random.random()",
        "request.getfixturevalue('{name}_value')",
    ),
}
# Each value is module-level code and a test body that, in a fresh process, reaches {check} and passes otherwise.
BODIES = {
    "stateless": ("", "{check}"),
    "new-file": ("", "(directory / '{name}').open('x').close()\n{check}"),
    "cache-miss": (
        "",
        "if not (directory / '{name}').exists():\n    (directory / '{name}').touch()\n    {check}",
    ),
    "module-list": ("{name}_calls = []", "assert not {name}_calls\n{name}_calls.append(1)\n{check}"),
    "environment": ("", "assert '{name}' not in os.environ\nos.environ['{name}'] = '1'\n{check}"),
    "temporary-file": (
        "{name}_path = pathlib.Path(tempfile.mkdtemp(), 'state')\n{name}_path.write_text('clean')",
        "assert {name}_path.read_text() == 'clean'\n{name}_path.write_text('dirty')\n{check}",
    ),
    "open-file": (
        "{name}_file = open(__file__, 'rb', buffering=0)\natexit.register({name}_file.close)",
        "assert {name}_file.read(6) == b'import'\n{check}",
    ),
    "pipe": (
        "{name}_pipe = os.pipe()\nos.write({name}_pipe[1], b'abcdefgh' * 100)",
        "assert os.read({name}_pipe[0], 1) == b'a'\n{check}",
    ),
    "fixed-path": ("", "os.mkdir('{name}')\nsubprocess.run(['sleep', '0.01'])\nos.rmdir('{name}')\n{check}"),
    "tmp-path": ("", "assert not list(request.getfixturevalue('tmp_path').iterdir())\n{check}"),
}


@dataclass
class GeneratedProject:
    """The files of a project, the true failure rates of its tests, and the names of its features."""

    files: dict[str, str] = field(default_factory=dict)
    # The true failure rate of each test id.
    rates: dict[str, float] = field(default_factory=dict)
    features: list[str] = field(default_factory=list)


def generate_project(seed, failure_rates):
    """Return a project in which half of the tests always pass, and the other half fail at one of `failure_rates`."""
    generator, project = random.Random(seed), GeneratedProject()
    fixture_name, plugin_options = (
        generator.choice(list(DIRECTORY_FIXTURES)),
        generator.choice(PLUGIN_OPTIONS),
    )
    project.features += [fixture_name, plugin_options]
    source = IMPORTS
    for index in range(generator.choice((1, 1, 1, 2, 3))):
        name, rate = f"test_{index}", generator.choice((0, generator.choice(failure_rates)))
        body_name, source_name = generator.choice(list(BODIES)), generator.choice(list(RANDOM_SOURCES))
        (body_setup, body), (source_setup, random_expression) = BODIES[body_name], RANDOM_SOURCES[source_name]
        body = body.replace("{check}", f"assert {random_expression} >= {rate}").replace("\n", "\n    ")
        source += f"{body_setup}\n{source_setup}\ndef {name}(directory, request):\n    {body}\n".format(
            name=name
        )
        project.rates[f"test_generated.py::{name}"] = rate
        project.features.append(f"{body_name}/{source_name}")
    if "xdist" in plugin_options and "data'" in DIRECTORY_FIXTURES[fixture_name]:
        # The xdist workers would collide on the fixed directory.
        plugin_options = plugin_options.removesuffix("-n 2")
    project.files = {
        "test_generated.py": source,
        "conftest.py": IMPORTS + DIRECTORY_FIXTURES[fixture_name],
        "pytest.ini": f"[pytest]\naddopts = {plugin_options}\n",
        "repro.yaml": f"suite:\n  requirements: [{', '.join(REQUIREMENTS)}]\n",
    }
    return project

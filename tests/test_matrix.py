"""Matrix files: expansion, validation, and their combination with options."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.errors import UsageError
from repro.frameworks import get_framework_names
from repro.project.matrix import find_matrix, read_matrix
from repro.resources import MATRICES_DIRECTORY


def parse_matrix_text(tmp_path, text):
    path = tmp_path / "m.yaml"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return read_matrix(path, tmp_path, get_framework_names())


def list_legs(tmp_path, text):
    return [str(leg) for leg in parse_matrix_text(tmp_path, text).legs]


def test_include_and_exclude_work_as_in_github_actions(tmp_path):
    text = """
        matrix:
          os: [debian-12, debian-13]
          arch: [x86_64, arm]
          exclude:
            - {os: trixie, arch: aarch64}
          include:
            - env.A: all
            - {arch: arm64, env.A: arm}
            - {platform: windows/amd64}
            - {os: windows, arch: amd64, env.B: own}
    """
    assert list_legs(tmp_path, text) == [
        "debian-12/amd64 env.A=all",
        "debian-12/arm64 env.A=arm",
        "debian-13/amd64 env.A=all",
        "windows/amd64",
        "windows/amd64 env.B=own",
    ]


def test_scalar_values_are_not_converted(tmp_path):
    values = ["3.10", "no", "010", "1:30", "0xC0000005", "2024-01-01", "1e3"]
    assert list_legs(tmp_path, f"matrix:\n  env.V: [{', '.join(values)}]") == [
        f"host env.V={value}" for value in values
    ]


def test_anchors_and_merge_keys_are_expanded(tmp_path):
    text = "matrix:\n  include:\n    - &a {platform: host, env.A: 1}\n    - {<<: *a, env.A: 2}"
    assert list_legs(tmp_path, text) == ["host env.A=1", "host env.A=2"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(tmp_path, encoding):
    text = "matrix:\r\n  env.A: [é]\r\nsuite:\r\n  setup: |\r\n    one\r\n    two\r\n"
    matrix = parse_matrix_text(tmp_path, text.encode(encoding))
    assert (str(matrix.legs[0]), matrix.suite.setup) == ("host env.A=é", ("one\ntwo\n",))


ALIAS_BOMB = "a0: &a0 [x, x, x, x, x]\n" + "".join(
    f"a{index}: &a{index} [{', '.join([f'*a{index - 1}'] * 9)}]\n" for index in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("suite:\n  imgae: x", "m.yaml:2: suite.imgae: unknown key. Did you mean 'image'?"),
        ("suite:\n  imgae:", "m.yaml:2: suite.imgae: unknown key"),
        ("setup: x", "m.yaml:1: setup: unknown key. The key belongs under suite:"),
        ("matrix:\n  platfrom: [host]", "Did you mean 'platform'?"),
        (
            "matrix:\n  platform:\n    - host\n    - debian-12/arm46",
            "m.yaml:4: matrix.platform[1]: unknown architecture",
        ),
        (
            "matrix:\n  env.A: [1]\n  env.A: [2]",
            "m.yaml:3: matrix.env.A: duplicate key; it is also on line 2",
        ),
        ("matrix:\n  env.A: []", "at least one value"),
        (
            "matrix:\n  env.A: [1]\n  exclude: [{env.B: 1}]",
            "m.yaml:3: matrix.exclude[0].env.B: env.B is not an axis",
        ),
        ("matrix:\n  env.A: [1]\n  exclude: [{env.A: 1}]", "leaves no combination"),
        ("defaults:\n  attempts: 0", "m.yaml:2: defaults.attempts: must be an integer"),
        ("defaults:\n  timeout: nan", "m.yaml:2: defaults.timeout: must be a duration"),
        ("suite:\n  framework: pytset", "Did you mean 'pytest'?"),
        ("suite:\n  folder: ..", "not a directory inside"),
        (
            "suite:\n  setup:\n    - echo a: b",
            "m.yaml:3: suite.setup[0]: must be a single value; quote the value",
        ),
        ("suite:\n\timage: x", "m.yaml:2: not valid YAML"),
        ("- a", "must be a mapping"),
        ("# nothing", "is empty"),
        (b"# a\n# caf\xe9", "m.yaml:2: not UTF-8"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("a: &a [*a]", "nested deeper"),
        (ALIAS_BOMB, "more than the limit"),
        ("#" * 300_000, "larger than the limit"),
        ("matrix:\n" + "".join(f"  env.A{index}: [1, 2]\n" for index in range(40)), "the limit is 256"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_matrix_error_names_the_line_and_key(tmp_path, text, expected_message):
    with pytest.raises(UsageError) as error_info:
        parse_matrix_text(tmp_path, text)
    assert expected_message in str(error_info.value)


KEYS = st.sampled_from(
    [
        "matrix",
        "suite",
        "defaults",
        "daemons",
        "tests",
        "os",
        "arch",
        "platform",
        "include",
        "exclude",
        "env",
        "build",
        "timeout",
        "<<",
    ]
)
VALUES = st.recursive(
    st.sampled_from(["host", "arm", "1", "~", "''", "debian-12/arm64"]),
    lambda child_strategy: (
        st.lists(child_strategy, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(KEYS, child_strategy, max_size=3).map(
            lambda pairs: "{" + ", ".join(f"{key}: {value}" for key, value in pairs.items()) + "}"
        )
    ),
)


@given(KEYS, VALUES)
def test_arbitrary_yaml_yields_legs_or_an_error_with_a_line_number(tmp_path_factory, key, value):
    try:
        matrix = parse_matrix_text(tmp_path_factory.getbasetemp(), f"{key}: {value}")
    except UsageError as error:
        assert "m.yaml:1: " in str(error)
    else:
        assert matrix.legs


@pytest.mark.parametrize("name", [path.stem for path in MATRICES_DIRECTORY.glob("*.yaml")])
def test_builtin_matrix_loads(tmp_path, name):
    assert len(read_matrix(find_matrix(name, tmp_path), tmp_path, get_framework_names()).legs) > 1


def test_options_select_legs_and_override_matrix_defaults(project):
    project.write_file(
        "repro.yaml",
        """
        matrix:
          platform: [host, macos/arm64]
          env.A: [1, 2]
        suite:
          folder: sub
          command: test $A$B$C = 2bc -a -e here
          env: {C: c}
        defaults: {attempts: 3, jobs: 1}
        """,
    )
    project.write_file("sub/here", "")
    result = project.run_json("-p", "host", "-c", "env.B=b")
    assert [(row["conditions"], row["failures"], row["attempts"]) for row in result.rows] == [
        ({"env.A": "1", "env.B": "b"}, 3, 3),
        ({"env.A": "2", "env.B": "b"}, 0, 3),
    ]
    assert project.run_printed_command(result.rows[0]["command"], "-n 2").row["failures"] == 2

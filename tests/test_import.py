"""`repro import`"""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.model.ci_runners import parse_runner_label
from repro.project.matrix import read_matrix
from repro.project.matrix.expansion import expand_matrix

GITHUB_WORKFLOW = """
on: push
env: &shared
  LEVEL: 010
  API_TOKEN: ${{ secrets.API }}
jobs:
  test:
    runs-on: ${{ matrix.box.label }}
    env: {MODE: "m-${{ matrix.mode }}", WHEN: "${{ github.ref }}"}
    strategy:
      matrix:
        box: [{label: macos-13, tag: old}, {label: macos-14, tag: new}]
        python: ["3.10", "3.13"]
        exclude:
          - {box: {label: macos-13}, python: "3.13"}
        include:
          - {python: "3.10", mode: slow}
          - {box: {label: [self-hosted, gpu]}, python: "3.12"}
    steps:
      - uses: actions/setup-python@v5
        with: {python-version: "${{ matrix.python }}"}
      - run: touch ran
  boxed:
    runs-on: ubuntu-24.04-arm
    env: *shared
    container: {image: "${{ matrix.image[0] }}"}
    strategy: {matrix: {image: [["debian:12", a], ["quay.io/pypa/manylinux_2_28:1", b]]}}
  computed:
    runs-on: ubuntu-latest
    strategy: {matrix: "${{ fromJSON(needs.plan.outputs.jobs) }}"}
"""
AZURE_PIPELINE = """
variables: {python.version: "3.11"}
resources: {containers: [{container: old, image: "ubuntu:22.04"}]}
stages:
- stage: Test
  jobs:
  - job: Unit
    pool: {vmImage: $(image)}
    strategy:
      maxParallel: 2
      matrix:
        mac: {image: macOS-14}
        win: {image: windows-2022, python.version: "3.12"}
    steps:
    - {task: UsePythonVersion@0, inputs: {versionSpec: $(python.version)}}
  - {job: Boxed, pool: {vmImage: ubuntu-latest}, container: old, steps: []}
  - {job: Own, pool: our-pool, steps: []}
  - template: more.yml
"""


def read_legs(project):
    return [str(leg) for leg in read_matrix(project.root / "repro.yaml", project.root, ()).legs]


def test_import_converts_github_workflow(project):
    project.write_file("ci.yml", GITHUB_WORKFLOW)
    result = project.run_json("import", "ci.yml", "--out", "repro.yaml")
    assert (result.exit_code, {job: len(legs) for job, legs in result.data["jobs"].items()}) == (
        0,
        {"test": 4, "boxed": 2, "computed": 0},
    )
    assert result.data["jobs"]["test"][0] == {
        "box": {"label": "macos-13", "tag": "old"},
        "python": "3.10",
        "mode": "slow",
    }
    assert read_legs(project) == [
        "macos/amd64 env.MODE=m-slow python=3.10",
        "macos/arm64 env.MODE=m-slow python=3.10",
        "macos/arm64 env.MODE=m- python=3.13",
        "debian-12/arm64",
        "ubuntu-24.04/arm64 image=quay.io/pypa/manylinux_2_28:1",
    ]
    assert read_matrix(project.root / "repro.yaml", project.root, ()).suite.env == {"LEVEL": "010"}
    untranslated_text = "\n".join(result.data["untranslated"])
    for expected_text in (
        "ci.yml:4: env.API_TOKEN",
        "github.ref",
        "self-hosted, gpu is not a hosted runner",
        "fromJSON",
    ):
        assert expected_text in untranslated_text
    assert not (project.root / "ran").exists()
    assert project.run_text("import", "ci.yml", "--out", "repro.yaml").exit_code == 2


def test_import_converts_azure_pipeline(project):
    project.write_file("ci.yml", AZURE_PIPELINE)
    result = project.run_json("import", "ci.yml", "--out", "repro.yaml")
    assert result.data["jobs"]["Unit"] == [
        {"image": "macOS-14"},
        {"image": "windows-2022", "python.version": "3.12"},
    ]
    assert [leg.split()[::3] for leg in read_legs(project)] == [
        ["macos/amd64", "python=3.11"],
        ["windows/amd64", "python=3.12"],
        ["ubuntu-22.04/amd64"],
    ]
    assert ["template" in reason or "our-pool" in reason for reason in result.data["untranslated"]] == [
        True,
        True,
    ]


def test_imported_matrix_runs(project):
    project.write_file(
        "ci.yml",
        "jobs: {a: {runs-on: ubuntu-latest, env: {X: '${{ matrix.x }}'}, strategy: {matrix: {x: [1, 'a: b']}}}}",
    )
    project.write_file("repro.yaml", project.run_text("import", "ci.yml", "--job", "a").stdout)
    result = project.run_json("--command", 'test "$X" = 1', "-p", "host", "-n", "1")
    assert [row["failures"] for row in result.rows] == [0, 1]


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_text"),
    [
        ("name: x", 2, "not a GitHub Actions or Azure Pipelines file"),
        (
            "jobs: {a: {strategy: {matrix: {x: &v [0,1,2,3,4,5,6,7,8,9], y: *v, z: *v}}}}",
            2,
            "ci.yml:1: jobs.a.strategy.matrix: the matrix has 1000 combinations",
        ),
        ("jobs: {a: {runs-on: [self-hosted]}, b: 3}", 3, "not a hosted runner"),
        (
            "env: {A: '${{ env.A }}${{ env.A }}'}\njobs: {a: {runs-on: '${{ env.A }}'}}",
            3,
            "evaluated only at run time",
        ),
    ],
)
def test_import_reports_unsupported_workflow(project, text, expected_code, expected_text):
    project.write_file("ci.yml", text)
    result = project.run_text("import", "ci.yml")
    assert (result.exit_code, result.stdout) == (expected_code, "")
    assert expected_text in result.stderr


@pytest.mark.parametrize(
    ("label", "expected_platform"),
    [
        ("macos-13", "macos/amd64"),
        ("macOS-latest", "macos/arm64"),
        ("macos-15-intel", "macos/amd64"),
        ("macos-14-large", "macos/amd64"),
        ("macos-13-xlarge", "macos/arm64"),
        ("ubuntu-22.04-arm", "ubuntu-22.04/arm64"),
        ("windows-11-arm", "windows/arm64"),
        ("ubuntu-latest-8-cores", "None"),
    ],
)
def test_runner_label_maps_to_platform(label, expected_platform):
    assert str(parse_runner_label(label)) == expected_platform


AXIS_VALUES = st.sampled_from("abc")
MATRIX_ENTRIES = st.lists(st.dictionaries(st.sampled_from("xyzw"), AXIS_VALUES, min_size=1), max_size=4)


@given(
    axes=st.dictionaries(st.sampled_from("xyz"), st.lists(AXIS_VALUES, min_size=1, unique=True)),
    exclude_entries=MATRIX_ENTRIES,
    include_entries=MATRIX_ENTRIES,
)
def test_matrix_expansion_follows_github_rules(axes, exclude_entries, include_entries):
    legs = expand_matrix(
        [[{name: value} for value in axis_values] for name, axis_values in axes.items()],
        exclude_entries,
        include_entries,
    )
    combinations = [
        dict(zip(axes, axis_values, strict=True)) for axis_values in itertools.product(*axes.values()) if axes
    ]
    remaining_combinations = [
        combination
        for combination in combinations
        if not any(entry.items() <= combination.items() for entry in exclude_entries)
    ]

    def is_compatible(entry, combination):
        return all(combination.get(name, value) == value for name, value in entry.items())

    assert legs[len(remaining_combinations) :] == [
        entry
        for entry in include_entries
        if not any(is_compatible(entry, combination) for combination in remaining_combinations)
    ]
    for combination, leg in zip(remaining_combinations, legs, strict=False):
        assert (
            leg
            == {
                name: value
                for entry in include_entries
                if is_compatible(entry, combination)
                for name, value in entry.items()
            }
            | combination
        )


def test_summary_counts_unsupported_interpreters_and_duplicate_legs(project):
    project.write_file(
        "ci.yml",
        """
jobs:
  test:
    runs-on: ubuntu-latest
    strategy: {matrix: {python: ["3.13", "3.14t", "pypy3.11"], group: [a, b]}}
    steps: [{uses: actions/setup-python@v5, with: {python-version: "${{ matrix.python }}"}}]
""",
    )
    result = project.run_text("import", "ci.yml")
    assert result.stdout.count("- {platform") == 1
    assert "test: 2 of 6 legs translated; 1 duplicate not written" in result.stderr
    assert result.stderr.count("are not supported as a `python` condition; the leg is omitted") == 2

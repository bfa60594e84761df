"""Container rows, on a real Docker daemon."""

import contextlib
import secrets
import subprocess

import pytest
from harness import (
    FOREIGN,
    FOREIGN_ARCH,
    NATIVE,
    NATIVE_ARCH,
    get_notes,
    get_outcomes,
    wait_for_result,
    wait_until,
)

from repro.backends.docker.container import Container
from repro.backends.docker.daemon import DockerDaemon
from repro.backends.provision.conda import CondaRequest, copy_packages
from repro.errors import ConditionUnavailableError, UnavailableError

pytestmark = pytest.mark.needs("docker")
CONTAINER_OPTIONS = ("-p", NATIVE, "-n", "1")


def run_docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True)


def test_declared_dependencies_are_installed_and_source_edits_reuse_the_image(project):
    project.write_file(
        "pyproject.toml",
        """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "shop"
        version = "1"
        dependencies = ["six"]
        [dependency-groups]
        test = ["boltons"]
        """,
    )
    project.write_file("src/shop/__init__.py", "import six\nPRICE = 1")
    project.write_file("tests/test_a.py", "import boltons, shop\ndef test_a(): assert shop.PRICE == 2")
    first_result = project.run_json("tests/test_a.py", *CONTAINER_OPTIONS)
    assert first_result.group["signature"] == "AssertionError at tests/test_a.py:2 in test_a"
    project.write_file("src/shop/__init__.py", "PRICE = 3")
    project.write_file("tests/test_a.py", "import shop\ndef test_a(): assert shop.PRICE == 3")
    second_result = project.run_json("tests/test_a.py", *CONTAINER_OPTIONS)
    assert second_result.exit_code == 0
    assert second_result.get_fingerprint()["image"] == first_result.get_fingerprint()["image"]
    assert (second_result.get_fingerprint()["arch"], second_result.get_fingerprint()["execution"]) == (
        NATIVE_ARCH,
        "native",
    )
    assert "six" in second_result.get_fingerprint()["packages"]


def test_copy_includes_edits_and_submodules_but_no_host_artifacts(project):
    project.write_file("vendor/lib/inner.txt", "x")
    project.run_shell(
        "cd vendor/lib && git init -q && git add -A && git -c user.name=t -c user.email=t@example.invalid commit -qm x"
    )
    project.write_file(".gitignore", "ignored")
    project.write_file("edited", "old")
    project.write_file("deleted", "x")
    project.commit_all()
    project.run_shell(
        "echo new > edited; rm deleted; touch ignored untracked .env; cp /bin/true binary; mkdir env; touch env/pyvenv.cfg"
    )
    result = project.run_json(
        "--command",
        "cat edited; find . -name .git -prune -o -type f -print | sort; touch made; exit 1",
        *CONTAINER_OPTIONS,
    )
    assert result.read_log().split("\n\n")[0].split() == [
        "new",
        "./.gitignore",
        "./edited",
        "./untracked",
        "./vendor/lib/inner.txt",
    ]
    assert not (project.root / "made").exists()


def test_only_declared_variables_are_passed_and_no_secret_is_stored_in_an_image(project):
    token = secrets.token_hex(12)
    project.write_file(
        "repro.yaml",
        f'suite:\n  pass-env: [MY_TOKEN]\n  env: {{A: a}}\n  setup: test -n "$MY_TOKEN" -a {secrets.token_hex(4)}',
    )
    env = {"MY_TOKEN": token, "OTHER": "x", "UV_INDEX_PRIVATE_PASSWORD": token}
    command = 'test -n "$MY_TOKEN" -a "$A$OTHER" = a && ! grep -rqs "$MY_TOKEN" /etc /tmp /root /opt/repro /var/lib/apt'
    result = project.run_json("--command", command, *CONTAINER_OPTIONS, env=env)
    assert result.exit_code == 0, result.stderr
    image = result.get_fingerprint()["image"]
    assert (
        token not in run_docker("inspect", image).stdout + run_docker("history", "--no-trunc", image).stdout
    )


def read_image(image):
    """Return every layer of `image`, including the files that a later layer deletes."""
    return subprocess.run(["docker", "save", image], capture_output=True, check=True).stdout


def test_credential_files_are_excluded_from_images_and_copied_only_if_tracked(project):
    tracked_secret, untracked_secret, template_value = (secrets.token_hex(12) for _ in range(3))
    project.write_file("repro.yaml", "suite:\n  dockerfile: Dockerfile\n  build: cp -r . /opt/installed")
    project.write_file("Dockerfile", "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY . /context")
    project.write_file(".env", f"VALUE={tracked_secret}")
    project.write_file("deploy/key", f"-----BEGIN OPENSSH PRIVATE KEY-----\n{tracked_secret}")
    project.write_file(".env.example", f"VALUE={template_value}")
    project.commit_all()
    for name in (".env.local", ".netrc", "web/.npmrc", ".aws/credentials", "id_ed25519"):
        project.write_file(name, untracked_secret)
    project.write_file(
        "check.sh", "grep -q VALUE .env && cmp .env /opt/installed/.env && test -s deploy/key -a ! -e .netrc"
    )
    result = project.run_json("--command", "sh check.sh", *CONTAINER_OPTIONS)
    assert result.exit_code == 0, result.stderr
    assert ".env.local" in get_notes(result.row)
    content = read_image(result.get_fingerprint()["image"])
    assert [value.encode() in content for value in (tracked_secret, untracked_secret, template_value)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("options", "field", "condition"),
    [({"cpu_quota": 50_000}, "CpuQuota", "cpu-quota"), ({"cpuset_cpus": "0"}, "CpusetCpus", "cpus")],
)
def test_limit_that_the_daemon_discards_is_unavailable(project, monkeypatch, options, field, condition):
    image = project.run_json("--command", "true", *CONTAINER_OPTIONS).get_fingerprint()["image"]
    with contextlib.closing(DockerDaemon(None)) as daemon:
        Container(daemon, image, NATIVE_ARCH, **options).close()
        create_host_config = daemon.api.create_host_config
        # Simulate a daemon that lacks the cgroup controller.
        monkeypatch.setattr(
            daemon.api, "create_host_config", lambda **config: create_host_config(**config) | {field: None}
        )
        with pytest.raises(ConditionUnavailableError) as error_info:
            Container(daemon, image, NATIVE_ARCH, **options)
    assert error_info.value.condition == condition


def test_setup_and_build_rerun_only_when_their_inputs_change(project):
    project.write_file(
        "repro.yaml", "suite:\n  setup: cp version /opt/version\n  build: [mkdir out, cp source out/]"
    )
    executed_steps, nonce = [], secrets.token_hex(4)
    for version, source in ("1a", "1b", "2b"):
        project.write_file("version", f"{version} {nonce}")
        project.write_file("source", source)
        result = project.run_json(
            "--command", f"grep -q ^{version} /opt/version && grep -q {source} out/source", *CONTAINER_OPTIONS
        )
        assert result.exit_code == 0, result.stderr
        executed_steps.append(("setup commands" in result.stderr, "building the project" in result.stderr))
    assert executed_steps == [(True, True), (False, True), (True, True)]


def test_concurrent_runs_build_an_image_once(project):
    project.write_file("repro.yaml", f"suite:\n  setup: sleep 2; echo {secrets.token_hex(4)}")
    results = [
        wait_for_result(process)
        for process in [
            project.start_repro("--command", "true", *CONTAINER_OPTIONS, "--json", "-") for _ in range(2)
        ]
    ]
    assert [result.exit_code for result in results] == [0, 0]
    assert sum("setup commands" in result.stderr for result in results) == 1


def test_failing_build_is_not_run_and_other_rows_continue(project):
    project.write_file("repro.yaml", "suite:\n  setup: echo the mirror is down; exit 9")
    result = project.run_json("--command", "true", "-p", "host", *CONTAINER_OPTIONS)
    assert (result.exit_code, [get_outcomes(row) for row in result.rows]) == (
        3,
        [{"passed": 1}, {"not_run": 1}],
    )
    assert "the mirror is down" in get_notes(result.rows[1])
    assert result.stderr.count("running the setup commands\n") == 3
    assert project.run_json("build", "-p", NATIVE).exit_code == 3


def list_container_processes():
    """Return the process list of each of repro's running containers, by container id."""
    container_ids = run_docker("ps", "-q", "--filter", "label=dev.ci-repro").stdout.split()
    return {container_id: run_docker("top", container_id).stdout for container_id in container_ids}


def find_container(marker, excluded_id=None):
    """Return the id of a container that runs a command with `marker`, or None."""
    processes = list_container_processes()
    return next(
        (
            container_id
            for container_id, text in processes.items()
            if container_id != excluded_id and marker in text
        ),
        None,
    )


def start_hanging_attempt(project):
    """Return repro's process, the attempt's container, and a unique part of the attempt's command."""
    marker = f"9{secrets.randbelow(10**8)}"
    process = project.start_repro("--command", f"sleep {marker}", *CONTAINER_OPTIONS, "--json", "-")
    return process, wait_until(lambda: find_container(marker), 600), marker


def test_container_is_removed_after_repro_is_killed(project):
    process, container_id, _ = start_hanging_attempt(project)
    process.kill()
    wait_for_result(process)
    wait_until(lambda: run_docker("inspect", container_id).returncode != 0, 30)


def test_lost_container_is_replaced_without_counting_a_failure(project):
    process, container_id, marker = start_hanging_attempt(project)
    run_docker("kill", container_id)
    wait_until(lambda: find_container(marker, excluded_id=container_id))
    process.terminate()
    result = wait_for_result(process)
    assert result.row["failures"] == 0
    assert "An attempt was lost" in get_notes(result.row)


def test_shell_opens_in_the_attempt_environment(project):
    project.write_file("note", "from the checkout")
    result = project.run_text(
        "shell", "-p", NATIVE, "-c", "env.A=1", stdin_text="cat note; echo $A $PWD; exit 5"
    )
    assert (result.exit_code, result.stdout) == (5, "from the checkout1 /work\n")


@pytest.mark.long
def test_dockerfile_is_rebuilt_only_when_a_copied_file_changes(project):
    project.write_file("repro.yaml", "suite:\n  dockerfile: ci/Dockerfile")
    project.write_file(
        "ci/Dockerfile",
        'ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY ci/flag /flag\nENV FLAVOR=own\nENTRYPOINT ["false"]',
    )
    project.write_file("ci/flag", "up")
    first_result = project.run_json("--command", "test $FLAVOR$(cat /flag) = ownup", *CONTAINER_OPTIONS)
    assert first_result.exit_code == 0, first_result.stderr
    project.write_file("other", "x")
    project.write_file("ci/flag", "down")
    assert project.run_json("--command", "grep -q down /flag", *CONTAINER_OPTIONS).exit_code == 0
    project.write_file("ci/flag", "up")
    assert (
        project.run_json("--command", "test -e other", *CONTAINER_OPTIONS).get_fingerprint()["image"]
        == first_result.get_fingerprint()["image"]
    )


def test_dockerfile_build_error_is_not_run(project):
    project.write_file("repro.yaml", "suite:\n  dockerfile: Dockerfile")
    project.write_file("Dockerfile", "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nRUN echo error $((6 * 7)); exit 1")
    result = project.run_json("--command", "true", *CONTAINER_OPTIONS)
    assert (result.exit_code, get_outcomes(result.row)) == (3, {"not_run": 1})
    assert "error 42" in get_notes(result.row)


@pytest.mark.needs("arm")
def test_image_for_another_architecture_is_rejected(project):
    image = project.run_json("--command", "true", *CONTAINER_OPTIONS).get_fingerprint()["image"]
    name = f"127.0.0.1:1/mine:{secrets.token_hex(4)}"
    run_docker("tag", image, name)
    try:
        project.write_file("repro.yaml", f"suite:\n  image: {name}")
        result = project.run_json("--command", "true", *CONTAINER_OPTIONS, "-p", FOREIGN)
    finally:
        run_docker("rmi", name)
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 1}, {"not_run": 1}]
    assert f"not {FOREIGN_ARCH}" in get_notes(result.rows[1])


def test_ready_rows_are_measured_during_the_image_build_of_another_row(project):
    project.write_file("repro.yaml", f"suite: {{setup: ['sleep 25; echo {secrets.token_hex()}']}}")
    process = project.start_repro(
        "--command", "true", "-p", NATIVE, "-p", "host", "-n", "5", "--out", "out", "--json", "-"
    )
    records_path = project.root / "out/run.jsonl"
    wait_until(lambda: records_path.exists() and records_path.read_text().count('"attempt"') >= 5, 900)
    assert '"attempt", "row": 0' not in records_path.read_text()
    result = wait_for_result(process)
    assert [(row["platform"], row["execution"], get_outcomes(row)) for row in result.rows] == [
        (platform, "native", {"passed": 5}) for platform in (NATIVE, "host")
    ]
    assert "image" in result.get_fingerprint(result.rows[0])
    assert project.run_json("report", "out").data == result.data


def test_conda_packages_are_rejected_without_glibc(project):
    image = project.run_json("--command", "true", *CONTAINER_OPTIONS).get_fingerprint()["image"]
    with (
        contextlib.closing(DockerDaemon(None)) as daemon,
        contextlib.closing(Container(daemon, image, NATIVE_ARCH)) as container,
    ):
        # Simulate Alpine, whose getconf has no GNU_LIBC_VERSION.
        container.check_script("ln -sf /bin/false /usr/bin/getconf")
        with pytest.raises(UnavailableError, match="need glibc"):
            copy_packages(CondaRequest(("python=3.12",)), "linux-64", "/opt/conda", container)

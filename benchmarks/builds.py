"""Times the first table for the LightGBM wheel on emulated arm64, which includes building its image."""

import contextlib
import secrets
import shutil
import tempfile

from benchmarks.harness import REPRO, TemporaryProject, print_comparison, time_command
from benchmarks.reruns import LIGHTGBM_TEST_SOURCE, TESTS
from repro.backends.docker.base_images import ensure_distribution_image
from repro.backends.docker.daemon import DockerDaemon
from repro.backends.docker.emulation import get_emulator_variables
from repro.backends.provision.index_settings import find_certificate_bundle, get_index_variables
from repro.model.platform import Platform

ARM, INTEL = Platform("debian-12", "arm64"), Platform("debian-12", "amd64")
(TEST,) = TESTS["LightGBM"]
# The same system packages and wheels as repro's, and the QEMU settings that make emulation fastest.
DOCKERFILE = """
FROM {base_image}
LABEL {namespace}=1
ENV {emulator_variables} DEBIAN_FRONTEND=noninteractive
{arguments}
COPY certificates.pem /
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv libgomp1 tzdata netbase ca-certificates
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --cert /certificates.pem lightgbm pytest
"""


def _create_project():
    return TemporaryProject(
        test_lightgbm_py=LIGHTGBM_TEST_SOURCE, repro_yaml="suite:\n  requirements: [lightgbm]\n"
    )


@contextlib.contextmanager
def _open_namespace(directory):
    """Yield a new name for Docker images and volumes. On exit, remove only what has that name."""
    namespace = f"repro-bench-{secrets.token_hex(4)}"
    try:
        yield namespace
    finally:
        tags = time_command(["docker", "images", "--format={{.Repository}}:{{.Tag}}", namespace], directory)
        time_command(["docker", "rmi", *tags.output.split()], directory, None)
        time_command(["docker", "volume", "rm", f"{namespace}-downloads"], directory, None)


def _time_first_table(platform, directory, base_image=None):
    """Return the duration of one attempt with no image except `base_image`, and with empty caches."""
    with _open_namespace(directory) as namespace, tempfile.TemporaryDirectory() as cache_directory:
        if base_image:
            tag = f"{namespace}:{platform.os}-{platform.arch}-bootstrapped"
            time_command(["docker", "tag", base_image, tag], directory)
        env = {
            "REPRO_DOCKER_NAMESPACE": namespace,
            "REPRO_CACHE": f"{cache_directory}/repro",
            "UV_CACHE_DIR": f"{cache_directory}/uv",
        }
        return time_command([REPRO, TEST, "-p", platform, "-n", 1], directory, env=env).duration


def _time_dockerfile(directory, base_image):
    """Return the duration of `docker build --no-cache` and one `docker run` of pytest."""
    variables = {name: value for name, value in get_index_variables().items() if name != "SSL_CERT_FILE"}
    emulator_variables = get_emulator_variables(ARM.arch)
    shutil.copy(find_certificate_bundle(), directory / "certificates.pem")
    with _open_namespace(directory) as namespace:
        (directory / "Dockerfile").write_text(
            DOCKERFILE.format(
                base_image=base_image,
                namespace=namespace,
                emulator_variables=" ".join(f"{name}={value}" for name, value in emulator_variables.items()),
                arguments="\n".join(f"ARG {name}" for name in variables),
            )
        )
        argv = ["docker", "build", "--no-cache", "--force-rm", "--network=host", "--platform=linux/arm64"]
        argv += [*(f"--build-arg={name}" for name in variables), "--tag", namespace, "."]
        build = time_command(argv, directory, env=variables)
        run_argv = ["docker", "run", "--rm", "-v", f"{directory}:/work", "-w", "/work", namespace]
        return build.duration + time_command([*run_argv, "/opt/venv/bin/pytest", TEST], directory).duration


def measure_build_from_base_image():
    """Compare the first arm64 table with a Dockerfile that runs apt and pip under QEMU."""
    with contextlib.closing(DockerDaemon(None)) as daemon:
        base_image = ensure_distribution_image(daemon, ARM, print)["RepoTags"][0]
    with _create_project() as directory:
        repro_duration = _time_first_table(ARM, directory, base_image)
        peer_duration = _time_dockerfile(directory, base_image)
    workload = "the first arm64 table, from the base image"
    print_comparison(workload, repro_duration, "docker build, docker run pytest", peer_duration, "3x")


def measure_build_with_base_image():
    """Compare the first arm64 table with the first amd64 table, each including its base image."""
    with contextlib.closing(DockerDaemon(None)) as daemon:
        if names := [name for name in ("amd64/debian:12", "arm64v8/debian:12") if daemon.find_image(name)]:
            print(f"already pulled, and therefore not timed: {', '.join(names)}")
    with _create_project() as directory:
        arm_duration, intel_duration = (_time_first_table(platform, directory) for platform in (ARM, INTEL))
    print(
        f"{'the first table, with the base image':44} arm64 {arm_duration:7.2f} s   amd64 {intel_duration:7.2f} s   "
        f"{arm_duration / intel_duration:.2f}x as long  (target at most 1.5x)",
        flush=True,
    )

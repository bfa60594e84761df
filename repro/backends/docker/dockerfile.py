"""A base image built from the user's Dockerfile."""

import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from docker.utils.build import exclude_paths

from repro.backends.docker.base_images import ensure_distribution_image, get_image_architecture
from repro.backends.docker.container import DOCKER_PLATFORMS
from repro.backends.docker.daemon import LABEL, REPOSITORY, DockerDaemon, Image
from repro.backends.provision.file_sync import add_project_files, get_file_digest
from repro.backends.provision.index_settings import get_proxy_variables
from repro.backends.provision.loopback import redirect_loopback_variables
from repro.backends.provision.target import add_files
from repro.errors import InfrastructureError, UnavailableError
from repro.model.platform import Platform
from repro.project.credential_files import is_credential_file
from repro.project.files import list_source_files
from repro.store.cache import acquire_file_lock, compute_content_key

_CONTEXT_DOCKERFILE = ".repro.Dockerfile"
_BUILDKIT_SYNTAX = re.compile(
    r"(?im)^#\s*syntax=|^\s*(RUN|COPY|ADD)\s+(--(mount|network|link|chmod|checksum)|.*<<)|\$\{?(TARGET|BUILD)(ARCH|PLATFORM|OS)"
)


def ensure_dockerfile_image(
    daemon: DockerDaemon,
    platform: Platform,
    root: Path,
    dockerfile: Path,
    log_progress: Callable[[str], None],
) -> Image:
    """Return the image of `dockerfile` for `platform`, rebuilding if `dockerfile` or a context file changed."""
    arch = platform.arch or daemon.arch
    dockerfile_text = dockerfile.read_text(encoding="utf-8-sig", errors="replace")
    build_arguments = {}
    if "BASE_IMAGE" in dockerfile_text:
        build_arguments["BASE_IMAGE"] = ensure_distribution_image(daemon, platform, log_progress)["RepoTags"][
            0
        ]
    requested_files = _list_context_files(root, dockerfile_text)
    files = [path for path in requested_files if not is_credential_file(root, path)]
    digests = (part for path in files for part in (path, get_file_digest(root / path)))
    key = compute_content_key(dockerfile_text, arch, repr(build_arguments), *digests)
    name = f"{REPOSITORY}:dockerfile-{key}"
    with acquire_file_lock(key):
        if daemon.find_image(name) is None:
            log_progress(f"building {dockerfile.name}")
            if credential_files := sorted(set(requested_files) - set(files)):
                log_progress(f"credential files are not in the build context: {', '.join(credential_files)}")
            command = _select_build_command(daemon, dockerfile_text, arch)
            command += ["--platform", DOCKER_PLATFORMS[arch], "--tag", name]
            with tempfile.TemporaryFile() as context:
                with tarfile.open(fileobj=context, mode="w") as tar:
                    # docker recognizes a tar file only if its first member has no PAX header.
                    add_files(tar, {_CONTEXT_DOCKERFILE: dockerfile_text.encode()})
                    add_project_files(tar, root, files)
                context.seek(0)
                proxy_variables = redirect_loopback_variables(get_proxy_variables(), daemon.host_alias)
                _run_docker_build(daemon, context, command, build_arguments | proxy_variables)
    image = daemon.get_image(name)
    if get_image_architecture(image) != arch:
        raise UnavailableError(
            f"{dockerfile.name} builds an image for {get_image_architecture(image)}, not {arch}"
        )
    return image


def _select_build_command(daemon: DockerDaemon, dockerfile_text: str, arch: str) -> list[str]:
    """Return the arguments of `docker` that select the builder. `docker build` may use the legacy builder."""
    if _BUILDKIT_SYNTAX.search(dockerfile_text):
        reason = "the Dockerfile uses BuildKit's syntax"
    elif daemon.uses_containerd_store and arch != daemon.arch:
        # In that store, the legacy builder takes the parent's layers for the daemon's architecture.
        reason = f"the legacy builder cannot build for {arch} in the containerd image store"
    else:
        return ["build", "--force-rm"]
    if subprocess.run(daemon.build_cli_command("buildx", "version"), capture_output=True).returncode != 0:
        raise UnavailableError(f"{reason}; install Docker's buildx plugin")
    return ["buildx", "build", "--load"]


def _list_context_files(root: Path, dockerfile_text: str) -> list[str]:
    """Return the project's source files that `dockerfile_text` may copy."""
    ignore_path = root / ".dockerignore"
    lines = ignore_path.read_text(encoding="utf-8-sig").splitlines() if ignore_path.is_file() else []
    ignore_patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    instructions = re.findall(
        r"(?im)^\s*(?:COPY|ADD)\s+(?!.*--from=)(.*)", re.sub(r"\\\s*\n", " ", dockerfile_text)
    )
    operands = (operand for line in instructions for operand in re.findall(r'[^\s",\[\]]+', line)[:-1])
    sources = [operand for operand in operands if not operand.startswith("--")]
    copies_all_files = "--mount" in dockerfile_text or any(
        "$" in source or not source.strip("./") for source in sources
    )
    copy_patterns = [] if copies_all_files else ["*", *(f"!{source.lstrip('/')}" for source in sources)]
    files = set(list_source_files(root))
    for patterns in filter(None, (ignore_patterns, copy_patterns)):
        files &= {Path(path).as_posix() for path in exclude_paths(str(root), patterns)}
    return sorted(files)


def _run_docker_build(
    daemon: DockerDaemon, context: IO[bytes], command: list[str], build_arguments: dict[str, str]
) -> None:
    # Given only a name, docker copies the value from its environment, so a proxy's password stays out of the process list.
    options = [*(f"--build-arg={name}" for name in build_arguments), "--file", _CONTEXT_DOCKERFILE]
    argv = daemon.build_cli_command(*command, "--label", f"{LABEL}=1", *options, "-")
    process = subprocess.run(
        argv,
        stdin=context,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | build_arguments,
    )
    if process.returncode != 0:
        output = process.stdout.decode(errors="replace")
        raise InfrastructureError(f"building the Dockerfile failed:\n{output[-2000:].strip()}")

"""Daemons other than the local one, played by a server on a Unix socket that answers as their sources do."""

import contextlib
import http.server
import json
import os
import socketserver
import tempfile
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from repro.backends.docker.base_images import ensure_named_image
from repro.backends.docker.cleanup import remove_repro_resources
from repro.backends.docker.daemon import DockerDaemon
from repro.backends.docker.dockerfile import ensure_dockerfile_image
from repro.backends.provision.debian_mirror import detect_debian_mirror
from repro.backends.provision.index_settings import get_index_variables
from repro.errors import UnavailableError
from repro.model.platform import Platform

pytestmark = pytest.mark.needs("linux")
VM_INFO = {"Name": "colima", "KernelVersion": "6.8.0", "NCPU": 999}
CONTAINERD_INFO = VM_INFO | {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}


@contextlib.contextmanager
def open_daemon(info, handle_request=lambda method, path, query: None):
    """Yield a connection to a daemon with `info`. `handle_request` returns a response body, or None for a 404."""
    responses = {
        "/info": info,
        "/version": {"ApiVersion": "1.52", "Os": "linux", "Arch": "amd64", "Version": "29"},
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def send_json(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urlsplit(self.path.removeprefix("/v1.52"))
            body = responses.get(url.path) or handle_request(
                self.command, url.path, dict(parse_qsl(url.query))
            )
            self.send_response_only(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"message": "No such image"} if body is None else body).encode())

        do_GET = do_POST = do_DELETE = send_json

    # pytest's temporary paths can exceed the length limit of a socket's path.
    with (
        tempfile.TemporaryDirectory() as directory,
        socketserver.UnixStreamServer(f"{directory}/socket", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with contextlib.closing(DockerDaemon(f"unix://{directory}/socket")) as daemon:
                yield daemon
        finally:
            server.shutdown()


def test_each_architecture_of_a_multi_platform_image_gets_its_own_id():
    images = {"python:3": {"Id": "index", "Architecture": "amd64"}}

    def handle_request(method, path, query):
        if path == "/containers/create":
            return {"Id": query.get("platform", "linux/amd64").removeprefix("linux/")}
        if path == "/commit":
            arch = query["container"]
            images[f"{query['repo']}:{query['tag']}"] = {"Id": f"only-{arch}", "Architecture": arch}
        return images.get(path.removeprefix("/images/").removesuffix("/json")) if method == "GET" else {}

    with open_daemon(CONTAINERD_INFO, handle_request) as daemon:
        image_ids = [
            ensure_named_image(daemon, Platform("debian-13", arch), "python:3", print)["Id"]
            for arch in ("amd64", "arm64")
        ]
    assert image_ids == ["only-amd64", "only-arm64"]


def test_foreign_dockerfile_needs_buildx_in_the_containerd_store(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "Dockerfile").write_text("FROM scratch")
    with open_daemon(CONTAINERD_INFO) as daemon, pytest.raises(UnavailableError, match=r"arm64.*buildx"):
        ensure_dockerfile_image(
            daemon, Platform("debian-13", "arm64"), tmp_path, tmp_path / "Dockerfile", print
        )


def test_cleanup_removes_podman_images_and_only_stopped_containers():
    tags = [
        "localhost/ci-repro:a",
        "registry.test/library/ci-repro:b",
        "example.test/ci-repro:c",
        "ci-repro-2:d",
    ]
    listings = {
        "/images/json": [{"RepoTags": tags}, {"RepoTags": None}],
        "/containers/json": [{"Id": "idle", "State": "exited"}, {"Id": "busy", "State": "running"}],
        "/volumes": {"Volumes": None},
    }
    removed_paths = []

    def handle_request(method, path, query):
        if method == "DELETE":
            removed_paths.append(path)
        return None if "dead" in query.get("filters", "") else listings.get(path, [])

    with open_daemon(VM_INFO, handle_request) as daemon:
        remove_repro_resources(daemon)
    assert removed_paths == ["/containers/idle", *(f"/images/{tag}" for tag in tags[:2])]


def test_daemon_in_a_vm_has_its_own_cpus_and_a_host_alias():
    with open_daemon(VM_INFO) as daemon:
        assert (daemon.cpu_count, daemon.host_alias) == (999, "host.docker.internal")
    with open_daemon(VM_INFO | {"Name": os.uname().nodename, "KernelVersion": os.uname().release}) as daemon:
        assert daemon.cpu_count <= os.cpu_count()
        assert daemon.host_alias is None


def test_loopback_settings_are_redirected_to_the_host_alias(monkeypatch):
    for name, value in {
        "https_proxy": "http://localhost:localhost@127.0.0.1:3128",
        "no_proxy": "localhost,.example.test",
        "PIP_INDEX_URL": "http://localhost:3141/localhost/simple",
        "PIP_EXTRA_INDEX_URL": "https://localhost.example.test/simple",
        "PIP_TRUSTED_HOST": "",
        "REPRO_DEBIAN_MIRROR": "http://[::1]:3142/debian",
    }.items():
        monkeypatch.setenv(name, value)
    expected_variables = {
        "HTTPS_PROXY": "http://localhost:localhost@alias:3128",
        "no_proxy": "localhost,.example.test,alias",
        "UV_INDEX_URL": "http://alias:3141/localhost/simple",
        "UV_EXTRA_INDEX_URL": "https://localhost.example.test/simple",
        "PIP_TRUSTED_HOST": "alias",
    }
    variables = get_index_variables("alias")
    assert {name: variables[name] for name in expected_variables} == expected_variables
    assert detect_debian_mirror("alias").url == "http://alias:3142/debian"
    assert get_index_variables()["PIP_INDEX_URL"] == "http://localhost:3141/localhost/simple"


def test_invalid_namespace_is_a_usage_error(project):
    result = project.run_text("build", "-p", "linux/amd64", env={"REPRO_DOCKER_NAMESPACE": "My Name"})
    assert (result.exit_code, "REPRO_DOCKER_NAMESPACE must be" in result.stderr) == (2, True)

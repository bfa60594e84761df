"""Retries after transient errors of the Docker daemon and of a registry, injected through local servers."""

import contextlib
import gzip
import hashlib
import http.server
import json
import secrets
import socket
import socketserver
import subprocess
import tarfile
import threading

import pytest
from harness import NATIVE, NATIVE_ARCH, get_notes, get_outcomes

pytestmark = pytest.mark.needs("docker")
RUN_ARGUMENTS = ("--command", "true", "-p", NATIVE, "-n", "2")


@contextlib.contextmanager
def run_server(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server.server_address
        server.shutdown()


def forward_bytes(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def start_dropping_proxy(dropped_count, path):
    """Return a context manager for a proxy of the Docker daemon that drops its first `dropped_count` connections."""
    from docker import from_env

    daemon_socket_path = from_env().api._custom_adapter.socket_path
    connections = []

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(1)
            if len(connections) > dropped_count:
                with socket.socket(socket.AF_UNIX) as daemon_socket:
                    daemon_socket.connect(daemon_socket_path)
                    threading.Thread(
                        target=forward_bytes, args=(self.request, daemon_socket), daemon=True
                    ).start()
                    forward_bytes(daemon_socket, self.request)

    return run_server(socketserver.ThreadingUnixStreamServer(str(path), ProxyHandler))


@pytest.mark.parametrize(("dropped_count", "expected_outcome"), [(2, "passed"), (100, "not_run")])
def test_daemon_connection_is_retried_up_to_the_limit(
    project, tmp_path_factory, dropped_count, expected_outcome
):
    with start_dropping_proxy(dropped_count, tmp_path_factory.mktemp("d") / "s") as path:
        project.write_file("repro.yaml", f"daemons:\n  {NATIVE_ARCH}: unix://{path}")
        assert get_outcomes(project.run_json(*RUN_ARGUMENTS).row) == {expected_outcome: 2}


def test_unknown_docker_context_does_not_fall_back_to_the_default_daemon(project):
    assert "no Docker context" in get_notes(
        project.run_json(*RUN_ARGUMENTS, env={"DOCKER_CONTEXT": "nowhere", "DOCKER_HOST": ""}).row
    )


def start_registry(image, directory, failed_pull_count):
    """Return a context manager for a registry that serves `image` with a new label, to force a pull."""
    subprocess.run(["docker", "save", "-o", directory / "image.tar", image], check=True)
    with tarfile.open(directory / "image.tar") as tar:
        (saved_manifest,) = json.load(tar.extractfile("manifest.json"))
        config = json.load(tar.extractfile(saved_manifest["Config"]))
        layers = [gzip.compress(tar.extractfile(name).read(), 0) for name in saved_manifest["Layers"]]
    config["config"]["Labels"] = {"pulled": "yes"}
    blobs = {}

    def add_blob(content, media_type):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[digest] = content
        return {"mediaType": f"application/vnd.docker.{media_type}", "size": len(content), "digest": digest}

    media_type = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": add_blob(json.dumps(config).encode(), "container.image.v1+json"),
        "layers": [add_blob(layer, "image.rootfs.diff.tar.gzip") for layer in layers],
    }
    error_statuses = [503] * failed_pull_count

    class RegistryHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_manifest = "/manifests/" in self.path
            body = (
                json.dumps(manifest).encode()
                if is_manifest
                else blobs.get(self.path.rpartition("/")[2], b"{}")
            )
            self.send_response(
                error_statuses.pop()
                if is_manifest and error_statuses and self.command == "GET"
                else 503
                if is_manifest and error_statuses
                else 200
            )
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    return run_server(http.server.ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler))


def test_custom_image_pull_is_retried_after_a_registry_error(project, tmp_path):
    image = project.run_json(*RUN_ARGUMENTS).get_fingerprint()["image"]
    with start_registry(image, tmp_path, failed_pull_count=1) as (_, port):
        name = f"127.0.0.1:{port}/mine:{secrets.token_hex(4)}"
        project.write_file("repro.yaml", f"suite:\n  image: {name}")
        result = project.run_json(*RUN_ARGUMENTS)
    subprocess.run(["docker", "rmi", name], capture_output=True)
    assert result.exit_code == 0, result.stderr
    assert result.stderr.count(f"pulling {name}") == 2

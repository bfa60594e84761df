"""Detection of the Debian mirror among the host's apt sources, with the real apt and local repositories."""

import functools
import http.server
import threading

import pytest

from repro.backends.provision.debian_mirror import detect_debian_mirror

pytestmark = pytest.mark.needs("apt-get")


@pytest.fixture
def server_url(project, monkeypatch):
    """Configure apt to use the project directory, and yield the loopback URL that serves the directory."""
    (project.root / "lists/partial").mkdir(parents=True)
    (project.root / "empty").mkdir()
    settings = {
        "Dir::Etc::sourcelist": project.root / "sources.list",
        "Dir::Etc::sourceparts": project.root / "empty",
        "Dir::Etc::parts": project.root / "empty",
        "Dir::State::lists": project.root / "lists",
        "Dir::Cache": project.root,
        "Acquire::http::Proxy": "DIRECT",
    }
    config_path = project.write_file(
        "apt.conf", "".join(f'{name} "{value}";\n' for name, value in settings.items())
    )
    project.env["APT_CONFIG"] = str(config_path)
    monkeypatch.setenv("APT_CONFIG", str(config_path))
    monkeypatch.delenv("REPRO_DEBIAN_MIRROR", raising=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetched_sources_are_distinguished_by_origin(project, server_url):
    sources = []
    for directory, origin, expected_url in (
        ("vendor/debian", "Vendor", None),
        ("a", "Debian", f"{server_url}/a"),
    ):
        project.write_file(f"{directory}/dists/stable/main/binary-amd64/Packages", "Package: a\nVersion: 1\n")
        project.run_shell(
            f"cd {directory}/dists/stable; file=main/binary-amd64/Packages; "
            f"printf 'Origin: {origin}\\nSuite: stable\\nSHA256:\\n %s %s %s\\n' "
            "$(sha256sum < $file | cut -c-64) $(wc -c < $file) $file > Release"
        )
        sources.append(f"deb [trusted=yes arch=amd64] {server_url}/{directory} stable main\n")
        project.write_file("sources.list", "".join(sources))
        project.run_shell("apt-get update")
        assert detect_debian_mirror().url == expected_url


def test_unfetched_source_needs_the_updates_suite(project, server_url):
    vendor_source = f"deb {server_url}/vendor/debian stable main\n"
    project.write_file("sources.list", vendor_source)
    assert detect_debian_mirror().url is None
    mirror_sources = "".join(f"deb {server_url}/a {suite} main\n" for suite in ("trixie", "trixie-updates"))
    project.write_file("sources.list", vendor_source + mirror_sources)
    assert detect_debian_mirror().url == f"{server_url}/a"

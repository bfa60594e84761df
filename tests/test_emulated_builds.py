"""Emulated images, which are built with native tools, must be the same systems as those built under emulation."""

import pytest
from harness import FOREIGN, FOREIGN_ARCH, SERIAL_FRESH, get_notes, get_outcomes

pytestmark = pytest.mark.needs("arm")
SYSTEM_TEST = """
import ctypes.util, importlib.util, os, pathlib, ssl, subprocess, zoneinfo
import pytest

def run(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout

def test_system():
    # dpkg-divert keeps the previous list, which shows that the native interpreters were in use.
    assert ".emulated" in pathlib.Path("/var/lib/dpkg/diversions-old").read_text()
    assert run("dpkg --audit; dpkg --print-foreign-architectures; dpkg --verify dash perl-base | grep bin/ || :") == ""
    assert ".emulated" not in run("dpkg-divert --list; ls /bin/ /usr/bin/")
    # Bytes 18 and 19 of an ELF file are its machine type.
    programs = ("/usr/bin/dpkg", "/bin/sh", "/usr/bin/perl", "/usr/bin/python3", "/usr/bin/awk")
    assert len({pathlib.Path(path).read_bytes()[18:20] for path in programs}) == 1
    assert ssl.create_default_context().cert_store_stats()["x509_ca"] > 100
    assert zoneinfo.ZoneInfo("Asia/Tokyo")
    assert ctypes.util.find_library("gomp")
    assert "mawk" in run("update-alternatives --query awk")
    # These modules have not been imported, so only the build can have compiled them.
    for path in (pathlib.Path(os.__file__).with_name("wave.py"), pathlib.Path(pytest.__file__).with_name("__main__.py")):
        header = pathlib.Path(importlib.util.cache_from_source(path)).read_bytes()
        assert header[:4] == importlib.util.MAGIC_NUMBER
        assert int.from_bytes(header[8:12], "little") == int(path.stat().st_mtime)
"""


def assert_system_test_passes(project, *options):
    project.write_file("test_system.py", SYSTEM_TEST)
    result = project.run_json("test_system.py", "-n", "1", *SERIAL_FRESH, *options)
    assert get_outcomes(result.row) == {"passed": 1}, (get_notes(result.row), result.data["groups"])


def test_system_is_configured_and_has_no_native_programs(project):
    assert_system_test_passes(project, "-p", FOREIGN)


@pytest.mark.long
@pytest.mark.parametrize("system", ["debian-12", "debian-13"])
def test_emulated_apt_works_after_native_installation(project, system):
    project.write_file(
        "repro.yaml",
        """
        suite:
          system-packages: [locales]
          setup:
            - apt-get update && apt-get install -y --no-install-recommends ed && test -L /usr/bin/editor
            - echo de_DE ISO-8859-1 > /etc/locale.gen && locale-gen && test $(LC_ALL=de_DE locale decimal_point) = ,
        """,
    )
    assert_system_test_passes(project, "-p", f"{system}/{FOREIGN_ARCH}")


@pytest.mark.long
def test_bytecode_for_a_conda_python_is_compiled_natively(project):
    setup_command = "/opt/repro/native/run /opt/repro/native-python/bin/python -c pass"
    project.write_file("repro.yaml", f"suite:\n  setup: {setup_command}")
    project.write_file(
        "test_a.py",
        "import os, pytest\ndef test_a(): assert os.path.exists(pytest.__path__[0] + '/__pycache__/__main__.cpython-312.pyc')",
    )
    result = project.run_json("test_a.py", "-p", FOREIGN, "-c", "python=3.12", "-n", "1", *SERIAL_FRESH)
    assert get_outcomes(result.row) == {"passed": 1}, get_notes(result.row)

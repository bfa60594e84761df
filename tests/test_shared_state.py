"""No attempt observes another's session teardown, or its changes to state created at the process start."""

import sys

import pytest
from harness import SERIAL_FRESH, get_notes, get_outcomes

pytestmark = pytest.mark.needs("linux")
IMPORTS = "import mmap, os, pathlib, shutil, socket, sqlite3, tempfile\n"
SERIAL_FORK = ("-j", "1", "--isolation", "fork")


def test_session_teardown_does_not_affect_another_test(project):
    project.write_file(
        "conftest.py",
        IMPORTS + "def pytest_configure(config): config.directory = tempfile.mkdtemp()\n"
        "def pytest_unconfigure(config): shutil.rmtree(config.directory)",
    )
    body = "(pytestconfig): assert os.path.isdir(pytestconfig.directory)\n"
    project.write_file("test_a.py", f"{IMPORTS}def test_a{body}def test_b{body}")
    rows = project.run_json("test_a.py", "-n", "4", *SERIAL_FORK).rows
    assert [(get_outcomes(row), row["forked"], row["set_aside"]) for row in rows] == [
        ({"passed": 4}, 3, 0)
    ] * 2


def test_files_added_to_a_directory_created_at_import_are_removed(project):
    project.write_file(
        "test_a.py",
        IMPORTS + "CACHE = pathlib.Path(tempfile.mkdtemp(), 'model')\n"
        "def test_a():\n    if not CACHE.exists():\n        CACHE.touch()\n        assert False",
    )
    row = project.run_json("test_a.py", "-n", "6", *SERIAL_FORK).row
    assert (row["failures"], row["forked"], row["set_aside"]) == (6, 5, 0)


@pytest.mark.parametrize(
    ("setup", "body", "expected_note"),
    [
        (
            "PATH = pathlib.Path(tempfile.mkdtemp(), 'a'); PATH.write_text('1')",
            "assert PATH.read_text() == '1'; PATH.write_text('2')",
            "changes a temporary file",
        ),
        (
            "pathlib.Path('a.db').unlink(missing_ok=True)",
            "sqlite3.connect('a.db').execute('create table a (b)')",
            "changes a.db",
        ),
        ("os.path.exists('a') and os.remove('a')", "open('a', 'x').close()", "changes a,"),
        ("os.system('rm -f a')", "assert os.system('test ! -e a && touch a') == 0", "another process"),
        ("FILE = open(__file__, 'rb', 0)", "assert FILE.read(2) == b'im'", "a file that was opened"),
        ("A, B = socket.socketpair(); A.send(b'abcdefgh')", "assert B.recv(1) == b'a'", "opens a socket"),
        ("MEMORY = mmap.mmap(-1, 1)", "assert not MEMORY[0]; MEMORY[0] = 1", "maps shared memory"),
    ],
    ids=["temporary", "checkout", "conditional-reset", "subprocess", "offset", "socket", "memory"],
)
def test_state_that_cannot_be_restored_gets_fresh_processes(project, setup, body, expected_note):
    project.write_file("test_a.py", f"{IMPORTS}{setup}\ndef test_a(): {body}")
    row = project.run_json("test_a.py", "-n", "5", *SERIAL_FORK).row
    assert (get_outcomes(row), row["set_aside"]) == ({"passed": 5}, 0)
    assert expected_note in get_notes(row)


def test_sessions_that_share_a_directory_do_not_overlap_and_all_run_teardown(project):
    project.write_file(
        "conftest.py",
        "import os\ndef pytest_sessionstart(): os.mkdir('data')\ndef pytest_sessionfinish(): os.rmdir('data')",
    )
    project.write_file("test_a.py", "import os\ndef test_a(): assert os.path.isdir('data')")
    rows = project.run_json("test_a.py", "-n", "4", "-c", "env.LEG=1", "-c", "env.LEG=2").rows
    assert [(get_outcomes(row), row["set_aside"]) for row in rows] == [({"passed": 4}, 0)] * 2
    assert not (project.root / "data").exists()


def test_attempts_that_use_a_fixed_path_do_not_overlap(project):
    project.write_file(
        "test_a.py", "import os, time\ndef test_a(): os.mkdir('lock'); time.sleep(0.1); os.rmdir('lock')"
    )
    row = project.run_json("test_a.py", "-n", "12", "--isolation", "fork").row
    assert (get_outcomes(row), row["set_aside"]) == ({"passed": 12}, 0)


def test_failure_of_one_process_start_is_not_counted_as_independent_attempts(project):
    project.write_file(
        "test_a.py",
        """
        import os
        # The test removes ../bad through ctypes, so that repro cannot detect the side effect.
        IS_BAD_START = os.path.isdir("../bad")
        def test_a():
            import ctypes
            ctypes.CDLL(None).rmdir(b"../bad")
            assert not IS_BAD_START
        """,
    )
    (project.root.parent / "bad").mkdir()
    row = project.run_json("test_a.py", "-n", "24", "-j", "1").row
    assert (row["failures"], row["attempts"], row["starts"]) == (1, 24, 24)


def test_case_with_a_random_id_gets_all_its_attempts(project):
    project.write_file(
        "test_a.py",
        """
        import uuid, pytest
        @pytest.mark.parametrize(("key", "is_valid"), [(str(uuid.uuid4()), True), (str(uuid.uuid4()), False)])
        def test_a(key, is_valid): assert is_valid
        """,
    )
    rows = project.run_json("test_a.py", "-n", "3", *SERIAL_FRESH).rows
    assert [get_outcomes(row) for row in rows] == [{"passed": 3}, {"failed": 3}]


def test_rerun_command_replays_the_seed_of_pytest_randomly(project):
    project.write_file("repro.yaml", "suite:\n  requirements: [pytest-randomly]")
    project.write_file("test_a.py", "import random\ndef test_a(): assert random.random() < 0.3")
    result = project.enable_plugins().run_json("test_a.py", "-n", "40", *SERIAL_FORK)
    assert result.row["verdict"] == "flaky"
    assert result.get_fingerprint()["interpreter"] != sys.executable
    assert (
        project.run_printed_command(result.group["command"], "-n 8", *SERIAL_FRESH).row["verdict"]
        == "failed-every-time"
    )

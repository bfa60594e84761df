"""Sanitizers: as a condition in a container, text that only resembles a report, and runtimes that cannot start."""

import pytest
from harness import FOREIGN, NATIVE, SERIAL_FRESH, get_notes, get_outcomes

from repro.backends.diagnostics import check_sanitizer_address_space

ASAN_REPORT = (
    "==12==ERROR: AddressSanitizer: heap-use-after-free on address 0x602000000010\n"
    "SUMMARY: AddressSanitizer: heap-use-after-free a.c:3 in main\n"
)
OVERFLOW_PROGRAM = (
    "int main(int count, char **arguments) { volatile int sum = 2147483647; sum += count; return 0; }"
)


def get_signature_outcomes(project, test, sanitizer):
    result = project.copy_fixture("gtest").run_json(
        test, "-p", NATIVE, "-c", f"sanitizer={sanitizer}", "-n", "2", *SERIAL_FRESH
    )
    assert result.row["failures"] == 2, get_notes(result.row)
    assert "12." in result.get_fingerprint()["compiler"]
    return {group["signature"]: group["outcome"] for group in result.data["groups"]}


@pytest.mark.needs("docker")
def test_data_race_and_subsequent_segfault_have_separate_signatures(project):
    assert get_signature_outcomes(project, "Sanitized.RacesThenCrashes", "thread") == {
        "SIGSEGV in Dereference": "crashed",
        "ThreadSanitizer: data race on unguarded": "failed",
    }


@pytest.mark.long
@pytest.mark.needs("docker")
def test_address_sanitizer_reports_use_after_free(project):
    assert get_signature_outcomes(project, "Sanitized.ReadsFreedMemory", "address") == {
        "AddressSanitizer: heap-use-after-free in Dereference": "failed"
    }


@pytest.mark.needs("docker")
def test_undefined_behavior_fails_a_passing_pytest_test(project):
    project.write_file("repro.yaml", "suite:\n  build: cc -shared -fPIC next.c -o next.so")
    project.write_file("next.c", "int next(int number) { return number + 1; }")
    project.write_file(
        "test_a.py", "import ctypes\ndef test_a(): assert ctypes.CDLL('./next.so').next(2**31 - 1)"
    )
    result = project.run_json(
        "test_a.py",
        "-p",
        NATIVE,
        "-c",
        "sanitizer=none",
        "-c",
        "sanitizer=undefined",
        "-n",
        "1",
        *SERIAL_FRESH,
    )
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 1}, {"failed": 1}]
    assert result.group["signature"] == "UndefinedBehaviorSanitizer at next.c:1"


@pytest.mark.needs("docker")
@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (("-p", FOREIGN, "-c", "sanitizer=thread"), "does not work under QEMU"),
        (("-p", NATIVE, "-c", "compiler=clang"), "would have no effect"),
    ],
)
def test_unsupported_build_condition_is_unavailable(project, arguments, expected_text):
    result = project.run_json("--command", "true", *arguments)
    assert result.exit_code == 3
    assert expected_text in get_notes(result.row)


def test_report_text_without_a_sanitizer_is_not_a_failure(project):
    texts = [
        "x:10:5: runtime error: undefined variable",
        "a.c:1:2: runtime error: signed integer overflow: 2147483647 + 1 cannot be represented in type 'int'",
        ASAN_REPORT,
        "FATAL: ThreadSanitizer: unexpected memory mapping",
    ]
    tests = (f"def test_{index}(): print({text!r}, file=sys.stderr)" for index, text in enumerate(texts))
    project.write_file("test_a.py", "\n".join(["import sys", *tests]))
    assert [get_outcomes(row) for row in project.run_json("test_a.py", "-n", "1").rows] == [
        {"passed": 1}
    ] * len(texts)
    project.write_file("report.txt", "\n".join(texts))
    assert get_outcomes(project.run_json("--command", "cat report.txt", "-n", "1").row) == {"passed": 1}


@pytest.mark.needs("cc", "linux")
def test_report_of_a_child_process_counts_when_the_command_passes(project):
    project.write_file("overflow.c", OVERFLOW_PROGRAM)
    project.write_file("check.sh", "./overflow")
    project.run_shell("cc -fsanitize=undefined overflow.c -o overflow")
    result = project.run_json("--command", "sh check.sh", "-n", "1")
    assert result.group["signature"] == "UndefinedBehaviorSanitizer at overflow.c:1"


@pytest.mark.parametrize(
    ("output", "exit_command", "expected_outcome"),
    [
        ("AddressSanitizer:DEADLYSIGNAL", "kill -SEGV $$", "not_run"),
        ("AddressSanitizer:DEADLYSIGNAL", "sleep 60", "not_run"),
        (
            'ThreadSanitizer: CHECK failed: tsan_platform_linux.cpp:282 "((personality(old_personality | ADDR_NO_RANDOMIZE))) != ((-1))"',
            "exit 66",
            "not_run",
        ),
        ("[ RUN      ] A.B\nAddressSanitizer:DEADLYSIGNAL", "kill -SEGV $$", "crashed"),
        ("", "kill -SEGV $$", "crashed"),
    ],
)
def test_sanitizer_startup_error_is_not_run(project, output, exit_command, expected_outcome):
    # Simulated, because the real errors require a different vm.mmap_rnd_bits value.
    project.write_file("output.txt", output)
    project.write_file("start.sh", f"cat output.txt >&2; {exit_command}")
    result = project.run_json("--command", "sh start.sh", "-n", "1", "--timeout", "2", *SERIAL_FRESH)
    assert get_outcomes(result.row) == {expected_outcome: 1}


@pytest.mark.needs("cc", "linux")
@pytest.mark.parametrize(
    ("function", "expected_outcome"), [("before_runtime", "not_run"), ("main", "crashed")]
)
def test_segfault_is_not_run_only_before_the_runtime_starts(project, function, expected_outcome):
    project.write_file(
        "crash.c",
        f"""
        #define CRASH_IN_{function}
        __attribute__((no_sanitize_address)) static int before_runtime(void) {{
        #ifdef CRASH_IN_before_runtime
            *(volatile int *)0 = 1;
        #endif
            return 0;
        }}
        static void implementation(void) {{}}
        // The loader calls this resolver during relocation, before any initializer.
        __attribute__((no_sanitize_address)) static void *resolve(void) {{ before_runtime(); return implementation; }}
        static void dispatch(void) __attribute__((ifunc("resolve")));
        int main(void) {{ dispatch(); *(volatile int *)0 = 1; }}
        """,
    )
    project.run_shell("cc -fsanitize=address crash.c -o crash")
    assert get_outcomes(project.run_json("--command", "./crash", "-n", "1", *SERIAL_FRESH).row) == {
        expected_outcome: 1
    }


@pytest.mark.parametrize(("bit_count", "is_ready"), [(28, True), (32, False)])
def test_doctor_reads_the_address_randomization(project, bit_count, is_ready):
    diagnostic = check_sanitizer_address_space(project.write_file("mmap_rnd_bits", f"{bit_count}\n"))
    assert (diagnostic.is_ready, diagnostic.fix_commands) == (is_ready, ())
    assert f"vm.mmap_rnd_bits={bit_count}" in diagnostic.detail

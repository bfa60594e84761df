"""Times the parsing of many test reports, and of a very long log."""

import random
import sys
from datetime import UTC, datetime, timedelta

from benchmarks.harness import (
    REPOSITORY_ROOT,
    REPRO,
    TemporaryProject,
    measure_peak_megabytes,
    print_comparison,
    time_command,
)

CASE_COUNT = 1000
JUNITPARSER_SCRIPT = """
import collections, glob, junitparser
counts = collections.Counter()
for path in glob.glob("reports/*.xml"):
    for suite in junitparser.JUnitXml.fromfile(path):
        for case in suite:
            counts[case.classname, case.name, case.is_passed] += 1
print(sum(count for key, count in counts.items() if not key[2]))
"""
TRACEBACK = "def test_it():\n&gt;   assert total() == 100\nE   assert {} == 100\n\ntests/test_{}.py:{}: AssertionError"


def _write_reports(directory, report_count):
    """Write `report_count` reports in pytest's format, with timestamps in the last 30 days and a 1% failure rate."""
    generator = random.Random(1)
    (directory / "reports").mkdir()
    for index in range(report_count):
        cases = []
        for case_index in range(CASE_COUNT):
            start_tag = f'<testcase classname="tests.test_{case_index // 20}" name="test_case_{case_index}" time="{generator.random():.3f}"'
            text = generator.random() < 0.01 and TRACEBACK.format(
                generator.randrange(100), case_index // 20, case_index
            )
            cases.append(
                f'{start_tag}><failure message="assert">{text}</failure></testcase>'
                if text
                else f"{start_tag}/>"
            )
        start_time = (datetime.now(UTC) - timedelta(days=30 * index / report_count)).isoformat()
        suite = f'<testsuite name="pytest" tests="{CASE_COUNT}" timestamp="{start_time}">{"".join(cases)}</testsuite>'
        (directory / f"reports/{index}.xml").write_text(
            f'<?xml version="1.0" encoding="utf-8"?><testsuites>{suite}</testsuites>'
        )


def measure_report():
    """Print the duration and memory of `repro report`, and the duration of a junitparser loop."""
    for report_count in (1, 1000):
        with TemporaryProject() as directory:
            _write_reports(directory, report_count)
            peer_result = time_command([sys.executable, "-c", JUNITPARSER_SCRIPT], directory)
            repro_result = time_command([REPRO, "report", "reports"], directory, (1,))
            print_comparison(
                f"{report_count} reports of {CASE_COUNT} cases",
                repro_result.duration,
                "a plain junitparser loop",
                peer_result.duration,
                "2x",
            )
            argv = [REPRO, "report", "reports", "--history", "other.sqlite", "--json", "-"]
            if sum(row["failures"] for row in time_command(argv, directory, (1,)).data["rows"]) != int(
                peer_result.output
            ):
                raise SystemExit(f"repro's failure count differs from junitparser's, {peer_result.output}")
            print(
                f"{'':44} {measure_peak_megabytes([*argv[:4], 'third.sqlite'], directory):.0f} MB, total of all processes"
            )


def measure_triage():
    """Print the duration and memory of `repro triage` for a small and a large log."""
    timestamp = "2027-01-05T03:04:05.1234567Z "
    for log_megabytes in (5, 500):
        with TemporaryProject() as directory:
            with (directory / "ci.log").open("w") as log_file:
                test_number = 0
                while log_file.tell() < log_megabytes * 1e6:
                    test_number += 1
                    build_line = f"{timestamp}[{test_number}] Building CXX object {REPOSITORY_ROOT.name}/CMakeFiles/objects.dir/src/file_{test_number}.cc.o\n"
                    log_file.write(
                        f"{build_line * 40}{timestamp}[ RUN      ] Suite.Test{test_number}\n{timestamp}[       OK ] Suite.Test{test_number} (1 ms)\n"
                    )
                log_file.write(
                    f"{timestamp}[ RUN      ] Suite.Last\n{timestamp}##[error]Process completed with exit code 139.\n"
                )
            result = time_command([REPRO, "triage", "ci.log", "--json", "-"], directory, (1,))
            if result.data["logs"][0]["unfinished"] != ["Suite.Last"]:
                raise SystemExit("triage did not report Suite.Last as unfinished")
            peak_megabytes = measure_peak_megabytes([REPRO, "triage", "ci.log"], directory)
        print(f"triage of {log_megabytes} MB: {result.duration:.1f} s, {peak_megabytes:.0f} MB", flush=True)

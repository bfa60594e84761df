"""`repro report` on other tools' files."""

import sys
import zipfile

import pytest
from harness import get_outcomes
from report_builders import TRX, format_case, format_failure, format_junit, format_trx

from repro.model.process import ReportedStatus
from repro.parsers.reports import parse_report

FORMATS = {
    "several failures are one attempt": (format_junit(format_case("a", format_failure() * 3)), (0, 1, 0)),
    "each rerun is an attempt": (
        format_junit(
            format_case(
                "a", format_failure(tag="rerunFailure") + format_failure() + format_failure(tag="rerunError")
            )
        ),
        (0, 3, 0),
    ),
    "a flaky test passes on a retry": (
        format_junit(format_case("a", format_failure(tag="flakyFailure") + format_failure(tag="flakyError"))),
        (1, 2, 0),
    ),
    "status attribute only": (
        format_junit(
            format_case("a", status="notrun"),
            format_case("b", status="disabled"),
            format_case("c", status="run", result="skipped"),
            format_case("d", status="fail"),
        ),
        (0, 1, 3),
    ),
    "nested suites count once": (
        format_junit(format_case("a"), f'<testsuite name="inner">{format_case("a")}</testsuite>', tests="9"),
        (2, 0, 0),
    ),
    "cases outside any suite": (f"<testsuites>{format_case('a')}</testsuites>", (1, 0, 0)),
    "duplicates included in the total": (
        format_junit(format_case("a"), format_case("a"), name="pytest", tests="2"),
        (2, 0, 0),
    ),
    "trx": (
        format_trx(
            'outcome="Passed"', 'outcome="Timeout"', "", 'outcome="NotExecuted"', 'outcome="Inconclusive"'
        ),
        (1, 2, 2),
    ),
    "trx rows": (
        TRX.format(
            '<UnitTestResult outcome="Failed"><InnerResults><UnitTestResult outcome="Failed"/><UnitTestResult outcome="Passed"/></InnerResults></UnitTestResult>',
            "",
        ),
        (1, 1, 0),
    ),
    "xunit": (
        '<assemblies><assembly><errors><error type="fixture-cleanup" name="C"/></errors><collection><test name="C.a" result="Pass" time="0,5"/><test name="C.b" result="Skip"/></collection></assembly></assemblies>',
        (1, 1, 1),
    ),
    "nunit 2": (
        '<test-results><test-case name="a" executed="True" success="True"/><test-case name="b" executed="True" success="False"/><test-case name="c" executed="False" result="NotRunnable"/><test-case name="d" success="False" result="Inconclusive"/></test-results>',
        (1, 1, 2),
    ),
    "nunit 3": (
        '<test-suite result="Failed"><test-case fullname="C.a" result="Passed"/><test-case fullname="C.b" result="Failed" label="Error"/><test-case fullname="C.c" result="Skipped"/></test-suite>',
        (1, 1, 1),
    ),
}


@pytest.mark.parametrize(("text", "expected_counts"), FORMATS.values(), ids=FORMATS)
def test_report_format_parses_to_expected_counts(text, expected_counts):
    parsed_report = parse_report(text.encode())
    statuses = [report_case.report.status for report_case in parsed_report.list_cases()]
    passed_count, skipped_count = (
        statuses.count(ReportedStatus.PASSED),
        statuses.count(ReportedStatus.SKIPPED),
    )
    assert (passed_count, len(statuses) - passed_count - skipped_count, skipped_count) == expected_counts
    assert not parsed_report.incomplete_reasons


def test_dotnet_test_name_is_valid_as_filter():
    assert parse_report(format_trx("").encode()).cases[0].test == "Ns.C.M"
    report = '<assembly><test name="it adds(x: 1)" type="Ns.C" method="Adds" result="Fail"/></assembly>'
    assert parse_report(report.encode()).cases[0].test == "Ns.C.Adds(x: 1)"


def test_pytest_report_counts_retried_failures(project):
    project.enable_plugins().write_file(
        "test_a.py",
        """
        import pytest
        tries = []
        @pytest.mark.flaky(reruns=3)
        def test_third_time():
            tries.append(1)
            assert len(tries) == 3
        @pytest.fixture
        def bad_end():
            yield
            raise OSError
        def test_fails_twice(bad_end): assert 1 == 2
        def test_passes(): pass
        """,
    )
    project.run_shell(f"{sys.executable} -m pytest -p no:flaky --junitxml=out.xml || true")
    result = project.run_json("report", "out.xml")
    assert [(row["test"], row["failures"], row["attempts"]) for row in result.rows] == [
        ("test_a.test_fails_twice", 1, 1),
        ("test_a.test_passes", 0, 1),
        ("test_a.test_third_time", 2, 3),
    ]
    assert "AssertionError at test_a.py:11" in [group["signature"] for group in result.data["groups"]]


@pytest.mark.parametrize(
    "text",
    [
        format_junit(format_case("a"), "<testcase/>", name="pytest"),
        format_junit(format_case("a"), failures="1"),
        format_junit(format_case("a"), '<error message="the JVM ended"/>'),
        format_trx('outcome="Passed"', summary='<ResultSummary outcome="Failed"/>'),
        format_trx(
            'outcome="Passed"',
            summary='<RunInfo outcome="Error"><Text>The active test run was aborted.</Text></RunInfo>',
        ),
        '<test-run><test-suite result="Failed" label="Cancelled"><test-case name="a" result="Passed"/></test-suite></test-run>',
    ],
)
def test_aborted_run_is_inconclusive(project, text):
    project.write_file("r.xml", text)
    result = project.run_json("report", "r.xml")
    assert (result.exit_code, result.data["complete"], result.row["attempts"]) == (3, False, 1)
    assert result.data["notes"][0].startswith("r.xml: ")


def test_directories_globs_and_zips_take_platform_from_path(project):
    for system in ("macos-13", "macos-14"):
        for days_ago in range(3):
            content = format_failure() * (system == "macos-13" and days_ago == 0)
            project.write_file(
                f"ci/results-{system}/{days_ago}.xml",
                format_junit(format_case("a", content), format_case("b", "<skipped/>"), days_ago=days_ago),
            )
    project.write_file("ci/coverage.xml", "<coverage/>")
    project.run_shell(
        f"{sys.executable} -m zipfile -c inner.zip ci && {sys.executable} -m zipfile -c all.zip inner.zip"
    )
    for paths in (["ci"], ["ci/**/*.xml"], ["all.zip"], ["ci", "all.zip", "./ci/results-macos-13/0.xml"]):
        result = project.run_json("report", *paths, "--platform-from", "results-([^/]+)")
        assert result.exit_code == 1
        assert [
            (row["platform"], row["arch"], row["failures"], row["attempts"]) for row in result.rows[:2]
        ] == [
            ("macos-13", "amd64", 1, 3),
            ("macos-14", "arm64", 0, 3),
        ]
    assert result.group["command"] == "repro run tests.test_a.a -p macos/amd64"


def test_platform_comes_from_properties_or_is_unknown(project):
    project.write_file(
        "a.xml",
        format_junit(
            '<properties><property name="os.name" value="Mac OS X"/><property name="os.arch" value="aarch64"/></properties>',
            format_case("a"),
        ),
    )
    project.write_file("b.xml", format_junit(format_case("a"), format_case("skipped", "<skipped/>")))
    result = project.run_json("report", "a.xml", "b.xml", "b.xml")
    assert (result.exit_code, [(row["platform"], row["attempts"]) for row in result.rows[:2]]) == (
        0,
        [("macos/arm64", 1), ("unknown", 1)],
    )


def test_equal_reports_without_timestamp_are_distinct_runs(project):
    for name in "ab":
        project.write_file(f"{name}.xml", format_junit(format_case("a")))
    assert project.run_json("report", ".").row["attempts"] == 2


def test_process_pool_aggregates_many_reports(project):
    cases = [format_case(f"test_{index}", format_failure() * (index == 7)) for index in range(2000)]
    for days_ago in range(60):
        project.write_file(f"r/{days_ago}.xml", format_junit(*cases, days_ago=days_ago / 100))
    project.write_file("r/59.xml", "<testsuite>")
    result = project.run_json("report", "r")
    assert (result.exit_code, len(result.rows), result.group["count"]) == (2, 2000, 59)
    assert {row["attempts"] for row in result.rows} == {59}


ENCODERS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "an incorrect declaration": lambda text: text.replace("utf-8", "utf-16").encode(),
    "Latin-1, declared": lambda text: text.replace("utf-8", "iso-8859-1").encode("latin-1"),
    "a blank first line": lambda text: f"\n{text}".encode(),
    "color codes": lambda text: text.replace("boom", "\x1b[31mboom&#x1B;[0m\x07").encode(),
}


@pytest.mark.parametrize("encode_text", ENCODERS.values(), ids=ENCODERS)
def test_encoding_and_line_endings_do_not_change_parsed_report(encode_text):
    text = format_junit(format_case("café", format_failure("boom", "one\ntwo")), format_case("b"))
    assert parse_report(encode_text(text)) == parse_report(text.encode())


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (format_junit(format_case("a"))[:-30], "bad.xml:4: malformed XML"),
        ("", "bad.xml:1: the file is empty"),
        ("<html/>", "the root element is <html>"),
        ('<!DOCTYPE testsuite [<!ENTITY a "aa">]>\n<testsuite>&a;</testsuite>', "entities"),
        ("<testsuite>" * 5000 + "</testsuite>" * 5000, "nested deeper than the limit"),
    ],
    ids=["truncated", "empty", "no report", "entities", "deep"],
)
def test_malformed_report_is_named_and_valid_reports_are_loaded(project, content, expected_text):
    project.write_file("bad.xml", content)
    project.write_file("good.xml", format_junit(format_case("a", format_failure())))
    result = project.run_json("report", "bad.xml", "good.xml")
    assert (result.exit_code, get_outcomes(result.row)) == (2, {"failed": 1})
    assert expected_text in result.stderr


def test_archive_is_not_extracted_and_has_size_limit(project):
    with zipfile.ZipFile(project.root / "a.zip", "w") as archive:
        archive.writestr("../outside.xml", format_junit(format_case("a")))
    assert project.run_json("report", "a.zip").row["attempts"] == 1
    assert not (project.root.parent / "outside.xml").exists()
    with zipfile.ZipFile(project.root / "huge.zip", "w") as archive:
        archive.writestr("a.xml", "x")
        archive.filelist[0].file_size = 5 << 30
    assert "expands to more than the limit" in project.run_json("report", "huge.zip").data["notes"][0]


def test_secret_in_report_is_masked_in_all_output(project):
    secret = "tok-51c3e7aa90b2d4f6"
    project.write_file(
        "r.xml",
        format_junit(
            format_case("a", format_failure(secret, f"at {secret}") + f"<system-out>{secret}</system-out>")
        ),
    )
    project.run_json("report", "r.xml", "--html", "out/a.html", "--issues", "out", env={"MY_TOKEN": secret})
    output_paths = [*(project.root / "out").iterdir(), project.root / ".repro/history.sqlite"]
    assert not any(b"51c3e7aa" in path.read_bytes() for path in output_paths)


def test_rerun_failed_requires_an_executed_test_to_exit_zero(project):
    reports = {
        "passed.xml": [format_case("a")],
        "skipped.xml": [format_case("a", "<skipped/>")],
        "empty.xml": [],
    }
    paths = [project.write_file(name, format_junit(*cases)) for name, cases in reports.items()]
    assert [project.run_text("run", "--failed", path).exit_code for path in paths] == [0, 3, 3]


def test_text_file_error_names_the_command_to_use(project):
    project.write_file("ci.log", 'File "a.py", line 1, in <module>')
    project.write_file("test_a.py", "def test_a(): pass")
    result = project.run_text("report", "ci.log")
    assert result.exit_code == 2
    assert "ci.log: not an XML test report; for a console log, use `repro triage`" in result.stdout
    result = project.run_text("run", "--failed", "test_a.py")
    assert result.exit_code == 2
    assert "no test report in test_a.py" in result.stderr
    assert "put test ids before the option" in result.stderr

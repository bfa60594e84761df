"""Markdown, JUnit, CSV, and the HTML page in a real browser."""

import csv
import io
import shutil
import subprocess
from importlib import import_module
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import pytest
from report_builders import format_case, format_failure, format_junit, format_nightly_report

from repro.analysis.summary import RunSummary
from repro.commands.base import TableResult
from repro.model.records import FORMAT_VERSION, HeaderRecord, Row
from repro.reporters.formatting import format_property
from repro.reporters.progress import ProgressReporter

SPECIAL_TEXT = "=1+1 </td><script>alert(1)</script> `a` | @all $(touch ran) \u202e"


def write_special_text_report(project):
    message = quoteattr(f"```\n{SPECIAL_TEXT}")
    project.write_file(
        "r.xml",
        format_junit(
            f"<testcase name={quoteattr(SPECIAL_TEXT)}><failure message={message}/></testcase>", name=""
        ),
    )
    return SPECIAL_TEXT.replace("\u202e", "\\u202e")


def test_names_and_messages_are_escaped_in_every_format(project):
    escaped_text = write_special_text_report(project)
    result = project.run_json("report", "r.xml", "--csv", "a.csv", "--junit", "a.xml", "--markdown", "a.md")
    (row,) = csv.DictReader(io.StringIO((project.root / "a.csv").read_text()))
    assert (row["test"], row["failures"], row["rate"]) == (f"'{escaped_text}", "1", "1.0")
    assert ElementTree.parse(project.root / "a.xml").find(".//testcase[failure]").get("name") == escaped_text
    markdown = (project.root / "a.md").read_text()
    assert "| `` " + escaped_text.replace("|", "\\|") + " `` |" in markdown
    assert f"````text\n```\n{escaped_text}\n````" in markdown
    echo_process = subprocess.run(
        ["bash", "-c", f'repro() {{ printf %s "$2"; }}; {result.group["command"]}'],
        capture_output=True,
        text=True,
    )
    assert echo_process.stdout == SPECIAL_TEXT


def test_output_file_neither_overwrites_an_input_nor_is_read_as_input(project):
    project.write_file("r.xml", format_junit(format_case("a")))
    source_path = project.write_file("test_a.py", "def test_a(): pass")
    assert (
        project.run_text("report", "--junit", "r.xml", ".").exit_code
        == project.run_text("--html", "test_a.py").exit_code
        == 2
    )
    assert "def test_a" in source_path.read_text()
    for _ in range(2):
        assert project.run_json("report", ".", "--junit", "summary.xml").row["attempts"] == 1
    assert project.run_text("report", "r.xml", "--csv").stdout.startswith("test,platform,")


def render_formats(project, *arguments):
    names = {"--markdown": "a.md", "--html": "a.html", "--csv": "a.csv", "--junit": "a.xml"}
    result = project.run_json(*arguments, *(argument for item in names.items() for argument in item))
    return result, [(project.root / name).read_text() for name in names.values()]


def test_every_format_shows_the_bound_per_process_start(project):
    project.write_file("test_a.py", "def test_a(): pass")
    result, outputs = render_formats(project, "test_a.py", "-n", "60", "--isolation", "fork")
    assert result.row["starts"] < result.row["attempts"]
    expected_text = f"is under {result.row['bound_per_start']:.1%}".replace(".0%", "%")
    assert [expected_text in text for text in (result.stderr, *outputs)] == [True] * 5
    (row,) = csv.DictReader(io.StringIO(outputs[2]))
    assert float(row["bound_per_start"]) == result.row["bound_per_start"]


@pytest.mark.parametrize(("attempt_count", "has_check_mark"), [(1, False), (20, True)])
def test_check_mark_requires_enough_attempts(project, attempt_count, has_check_mark):
    _, (markdown, html, *_) = render_formats(project, "--command", "true", "-n", attempt_count)
    assert ("✅" in markdown, "✓" in html) == (has_check_mark, has_check_mark)


@pytest.mark.parametrize("output_format", ["markdown", "html", "junit"])
def test_untried_conditions_are_shown(project, output_format):
    data = project.run_json("--command", "true", "-n", "1").data
    data |= {
        "answer": "No failure was found.",
        "tried": ["tz=UTC"],
        "untried": ["cpu-quota=1: out of budget"],
    }
    text = import_module(f"repro.reporters.{output_format}").render_result(TableResult(0, data, None))
    assert "cpu-quota=1: out of budget" in text


def test_skip_reasons_are_omitted_from_markdown_notes(project):
    project.write_file("test_a.py", "import pytest\ndef test_a(): pytest.skip('needs a GPU')")
    result, (markdown, _, csv_text, _) = render_formats(project, "test_a.py", "-n", "1")
    assert ["needs a GPU" in text for text in (result.stderr, csv_text, markdown)] == [True, True, False]


def test_incomplete_result_has_an_error_in_junit(project):
    project.write_file("r.xml", format_junit(format_case("a"), failures="1"))
    assert ElementTree.fromstring(project.run_text("report", "r.xml", "--junit").stdout).get("errors") == "1"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def open_page(browser, path, **options):
    page = browser.new_context(
        offline=True, permissions=["clipboard-read", "clipboard-write"], **options
    ).new_page()
    page.events = []
    for event in ("request", "pageerror", "dialog", "console"):
        page.on(event, lambda payload: page.events.append(payload))
    page.goto(path.as_uri())
    return page


@pytest.mark.needs("chromium")
@pytest.mark.xdist_group("browser")
class TestHtmlPage:
    def test_page_shows_heat_map_trend_and_architecture_comparison(self, project, browser):
        for days_ago, arm_failure_count in ((2, 1), (1, 2), (0, 60)):
            for arch, failure_count in (("arm64", arm_failure_count), ("x64", 0)):
                project.write_file(
                    f"{days_ago}/linux-{arch}.xml",
                    format_nightly_report(days_ago, 100, a=failure_count, b=0).replace(
                        "</failure>", "at Pool.Take</failure>"
                    ),
                )
            project.run_json("report", days_ago, "--platform-from", r"(linux)-(\w+)", "--html", "a.html")
        light_page, dark_page = (
            open_page(browser, project.root / "a.html", color_scheme=scheme) for scheme in ("light", "dark")
        )
        cells = light_page.locator("table.map >> nth=0").locator("td").all_inner_texts()
        assert [" ".join(cell.split()) for cell in cells] == [
            "✓ 0/100 under 3%",
            "▲ 60% 60/100 worse 50.2% to 69.1%",
        ]
        assert light_page.get_by_role("img").get_attribute("aria-label").split()[-3:] == [
            "1/100",
            "2/100",
            "60/100",
        ]
        assert light_page.locator("#architectures td >> nth=3").inner_text() == "differs"
        light_page.get_by_text("Stack").click()
        assert light_page.locator("details pre").inner_text() == "at Pool.Take"
        light_page.get_by_role("button").click()
        light_page.get_by_text("Copied").wait_for()
        assert light_page.evaluate("navigator.clipboard.readText()") == "repro run a -p debian-13/arm64"
        background_colors = [
            page.evaluate("getComputedStyle(document.body).backgroundColor")
            for page in (light_page, dark_page)
        ]
        assert background_colors == ["rgb(255, 255, 255)", "rgb(18, 22, 27)"]
        assert len(light_page.events) == 1

    def test_markup_in_test_names_is_escaped(self, project, browser):
        escaped_text = write_special_text_report(project)
        project.run_json("report", "r.xml")
        project.run_json("history", "--html", "a.html")
        page = open_page(browser, project.root / "a.html")
        assert (page.locator("tbody th").inner_text(), len(page.events)) == (escaped_text, 1)

    def test_5000_tests_can_be_filtered_and_markdown_fits_the_github_size_limit(self, project, browser):
        project.write_file(
            "r.xml",
            format_junit(
                *(
                    format_case(
                        f"test_{index}_x", format_failure(f"error {'ab' * (index // 5)}") * (index % 5 == 0)
                    )
                    for index in range(5000)
                )
            ),
        )
        project.run_json("report", "r.xml", "--html", "a.html", "--markdown", "a.md")
        assert len((project.root / "a.md").read_text()) < 65_536
        page = open_page(browser, project.root / "a.html")
        assert page.locator("tbody tr").count() == 5000
        page.fill("#filter", "test_4999_")
        assert page.locator("tbody tr:not([hidden]) th").all_inner_texts() == ["tests.test_a.test_4999_x"]


def test_skip_note_does_not_repeat_the_outcome(project):
    project.write_file("test_a.py", "import pytest\npytest.skip('no pytz', allow_module_level=True)")
    assert project.run_json("test_a.py", "-n", "2").row["notes"] == ["2 skipped: no pytz"]


def test_progress_bar_starts_with_the_planned_count(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "CI": ""}.items():
        monkeypatch.setenv(name, value)
    summary = RunSummary(HeaderRecord(FORMAT_VERSION, ""))
    summary.add_record(Row("a", "host", {}, None, None, 2, []))
    reporter = ProgressReporter(allows_animation=True)
    reporter.update_progress(summary)
    reporter.finish_progress()
    output = capsys.readouterr().err
    assert "0/2" in output
    assert "/100" not in output


@pytest.mark.parametrize(("columns", "is_narrow"), [("80", True), ("", False), ("0", False)])
def test_piped_table_fits_explicit_columns(project, columns, is_narrow):
    project.write_file("r.xml", format_junit(format_case("a" * 60), format_case("b")))
    result = project.run_text("report", "r.xml", env={"COLUMNS": columns})
    assert (max(map(len, result.stdout.splitlines())) <= 80) == is_narrow


def test_distinct_falsy_properties_are_formatted_differently():
    assert [format_property(value) for value in (None, False, "", 0)] == ["absent", "false", "empty", "0"]

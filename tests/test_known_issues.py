"""Known Issue rules: parsing, matching, explaining a mismatch, and generation."""

import json

import pytest
from harness import SERIAL_FRESH
from report_builders import format_case, format_failure, format_junit

from repro.analysis.known_issues.generation import generate_rule
from repro.analysis.known_issues.matching import LogExcerpt, find_matching_field
from repro.analysis.known_issues.mismatches import explain_mismatch
from repro.errors import UsageError
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.parsers.known_issues import read_rules

FAILURE_TEXT = FailureText(
    "Expected 3\nbut got 4", "at Loader.Parse()\nat Loader.Run()", "one two\nthree", test="Ns.C.Loads"
)


def create_literal_rule(*entries, **settings):
    return KnownIssueRule(entries, **settings)


def create_pattern_rule(*entries):
    return KnownIssueRule(entries, is_pattern=True)


@pytest.mark.parametrize(
    ("rule", "expected_field"),
    [
        (create_literal_rule("got 4"), "message"),
        (create_literal_rule("Parse", "Run"), "stack"),
        (create_literal_rule("one", "three"), "console"),
        (create_pattern_rule(r"EXPECTED \d.but"), "message"),
        (create_pattern_rule(r"\u0074hree$"), "console"),
    ],
)
def test_rule_matches_the_expected_field(rule, expected_field):
    assert find_matching_field(rule, FAILURE_TEXT) == expected_field


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        (create_literal_rule("expected 3"), "a different letter case"),
        (create_literal_rule("got\u00a04"), "different whitespace"),
        (create_literal_rule("Run", "Parse"), "in another order"),
        (create_literal_rule("one", "two"), "on one line"),
        (create_literal_rule("Ns.C.Loads", "got 4"), "the test's name, which is never searched"),
        (create_literal_rule("three", exclude_console_log=True), "ExcludeConsoleLog"),
        (create_pattern_rule("Parse()$"), "none of the texts"),
        (create_pattern_rule("two.three"), "only across lines"),
        (create_literal_rule("got 4", "Parse"), "no text contains every entry"),
    ],
)
def test_mismatch_is_explained_and_a_matching_rule_is_suggested(rule, expected_message):
    assert find_matching_field(rule, FAILURE_TEXT) is None
    mismatch = explain_mismatch(rule, FAILURE_TEXT)
    assert expected_message in " ".join(mismatch.reasons)
    assert find_matching_field(mismatch.corrected_rule or generate_rule([FAILURE_TEXT], ""), FAILURE_TEXT)


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        (r"got {key} in \<list\>", "got {key} in <list>"),
        (r"^a{2}b{,3}$", "aab{,3}"),
        (r"[[x]+[]&&~~]{5}[\w-.]+[+--]", "[x]&&~~a-.,"),
        (r"caf\w(?#comment)\ \d\Z", "CAFÉ 1\n"),
        (r"\w{900}", "a" * 900),
    ],
    ids=["literals", "repetition", "classes", "unicode", "large"],
)
def test_pattern_syntax_follows_dotnet(entry, text):
    assert find_matching_field(create_pattern_rule(entry), FailureText(text)) == "message"
    assert find_matching_field(create_pattern_rule(entry), FailureText("other")) is None


def test_pattern_has_no_catastrophic_backtracking():
    assert find_matching_field(create_pattern_rule("(a+)+b"), FailureText("a" * 200_000)) is None


def test_excerpt_keeps_only_the_lines_that_determine_a_match():
    lines = ["b", *["a"] * 1000, "other", "b"]
    excerpt = LogExcerpt([create_literal_rule("a", "b")])
    for index, line in enumerate(lines):
        excerpt.add_line(index, line)
    assert excerpt.lines == {0: "b", 1: "a", 1002: "b"}


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.json", '{"ErrorMessage": ["é 1", "", "}"], "ErrorPattern": "", "BuildRetry": true}', "utf-8-sig"),
        ("a.json", '[{"errormessage": ["é 1", "}"], "buildretry": "True",}]', "utf-16"),
        (
            "a.md",
            'It fails {often}: {"errorCode": 5}\r\n```json\r\n{\r\n "BuildRetry": true, // why not\r\n "ErrorMessage": ["é 1", "}"]\r\n}\r\n```',
            "utf-8",
        ),
        ("a.yaml", "- ErrorMessage: [é 1, '}']\n  BuildRetry: True", "utf-8"),
    ],
)
def test_rule_is_parsed_identically_in_every_format_and_encoding(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_rules([tmp_path / name]) == [create_literal_rule("é 1", "}", build_retry=True)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('\n{"ErrorPattern": "\\d"}', r"a.json:2: not valid JSON.*backslash"),
        ('{"ErrorPattern": "a(?=b)"}', "linear time"),
        ('{"ErrorMesage": "a"}', "Did you mean 'ErrorMessage'"),
        ('{"ErrorMessage": "", "ErrorPattern": []}', "neither"),
        ('{"ErrorMessage": 3}', "must be a string"),
        ("{}", "has no Known Issue rule"),
    ],
)
def test_invalid_rule_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=expected_message):
        read_rules([tmp_path / "a.json"])


def test_a_report_labels_each_failure_and_shows_build_retry(project):
    project.write_file(
        "r.xml",
        format_junit(
            format_case("a", format_failure("timeout after 5")),
            format_case("a", format_failure("timeout after 9")),
            format_case("b", format_failure("refused")),
        ),
    )
    project.write_file("rule.json", '{"ErrorMessage": "after 5", "BuildRetry": true}')
    result = project.run_json("report", "r.xml", "--known", "rule.json")
    assert [(group["label"], group["new"], group["known"]) for group in result.data["groups"]] == [
        ("new", 1, [{"rule": "rule.json", "count": 1, "build_retry": True}]),
        ("new", 1, []),
    ]
    assert "known as rule.json (1x, BuildRetry true)" in result.stderr


def test_failures_without_a_stored_log_are_labeled_by_the_stored_logs(project):
    project.write_file("test_a.py", "def test_a():\n    print('pool exhausted')\n    assert 0")
    project.write_file(
        "rules.yaml",
        "- {Name: pool, ErrorMessage: pool exhausted}\n- {Name: miss, ErrorMessage: Pool Exhausted}",
    )
    result = project.run_json(
        "test_a.py", "-n", "14", "-j", "1", "--isolation", "fork", "--known", "rules.yaml"
    )
    assert (result.exit_code, result.group["label"], result.group["known"][0]["count"]) == (1, "known", 14)
    assert result.data["rules"][1]["miss"]["offer"]["ErrorPattern"] == "Pool Exhausted"


def test_generated_rule_matches_every_failure_and_no_passing_attempt(project):
    script = 'echo x >> n; n=$(wc -l < n); echo "error: retrying the download"; test $((n % 2)) = 0 && exit; echo "fatal: port 80$n is taken"; exit 1'
    result = project.run_json("--command", script, "-n", "8", *SERIAL_FRESH, "--issues", "issues")
    assert result.group["rule"]["ErrorPattern"] == "fatal: port .+ is taken"
    issue_path = project.root / result.group["issue"]
    assert json.loads(issue_path.with_suffix(".json").read_text()) == result.group["rule"]
    assert (
        project.run_json("report", result.data["run"], "--known", issue_path).group["known"][0]["count"] == 4
    )


def test_no_rule_is_generated_if_passing_attempts_print_the_same_text():
    assert generate_rule([FailureText(console="error: retrying")], "error: retrying") is None

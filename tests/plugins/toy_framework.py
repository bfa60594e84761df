"""A framework for `.checks` files, in which each line is a test name, a colon and a shell command."""

from repro.frameworks import register_framework
from repro.frameworks.base import Framework, make_unknown_test_error
from repro.model.process import ProcessSpec, ReportedResult, ReportedStatus


def read_checks(path):
    """Return the commands in the file `path`, by test name."""
    return dict(line.split(": ", 1) for line in path.read_text().splitlines())


class ChecksFramework(Framework):
    """Runs tests whose ids have the form FILE.checks::NAME."""

    name = "checks"

    def match_selector(self, query):
        return query.target.endswith(".checks")

    def get_build_commands(self, context):
        return ["echo built > /opt/checks-build"]

    def collect_tests(self, selector, context):
        target = self.parse_test_id(selector).target
        tests = [f"{target}::{name}" for name in read_checks(context.suite.local_directory / target)]
        if selector not in (target, *tests):
            raise make_unknown_test_error(selector, tests)
        return tests if selector == target else [selector]

    def build_process_spec(self, test, context, neighbors):
        target, name, _ = self.parse_test_id(test)
        command = read_checks(context.suite.local_directory / target)[name]
        return ProcessSpec((f"{command} && echo ok",), context.working_directory, uses_shell=True)

    def parse_result(self, test, spec, result):
        if result.output.endswith("ok\n"):
            return ReportedResult(ReportedStatus.PASSED)
        return ReportedResult(ReportedStatus.FAILED, "the check failed", "CheckError", test)


register_framework("checks", ChecksFramework())

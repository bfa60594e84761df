"""repro's seeding hooks never fail a test, whichever internals the hooked library has."""

import pytest
from harness import get_outcomes

# Stubs of hypothesis.core that simulate future releases.
HYPOTHESIS_CORE_STUBS = {
    "renamed-function": "def run(): return 1",
    "changed-parameters": "def get_random_for_wrapped_test(a, b, *, c): return c\n"
    "def run(): return get_random_for_wrapped_test(None, None, c=1)",
    "keyword-parameters": "def get_random_for_wrapped_test(test): return test\n"
    "def run(): return get_random_for_wrapped_test(test=1)",
}


@pytest.mark.parametrize("source", HYPOTHESIS_CORE_STUBS.values(), ids=HYPOTHESIS_CORE_STUBS)
def test_changed_hypothesis_internals_do_not_fail_the_test(project, source):
    project.write_file("hypothesis/__init__.py", "")
    project.write_file("hypothesis/core.py", source)
    project.write_file("test_a.py", "from hypothesis import core\ndef test_a(): assert core.run() == 1")
    assert get_outcomes(project.run_json("test_a.py", "-n", "1").row) == {"passed": 1}

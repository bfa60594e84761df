"""The syntax that all test ids share: `TARGET::NAME[PARAMETERS]`."""

from typing import NamedTuple


class ParsedTestId(NamedTuple):
    """The components of a test id."""

    # The file, program, assembly or build directory. Equals the whole id if the id has no "::".
    target: str
    # The text after the first "::".
    name: str
    # The id without its parameters in brackets.
    function_id: str

    @property
    def is_case(self) -> bool:
        """Whether the id identifies one case of a parametrized function."""
        return (self.name or self.target).endswith("]")


def parse_test_id(test_id: str) -> ParsedTestId:
    """Split `test_id` into its components."""
    target, _, name = test_id.partition("::")
    return ParsedTestId(target, name, test_id.partition("[")[0])

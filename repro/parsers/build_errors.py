"""Finds the header, library or program whose absence made a build fail."""

import re

_PATTERNS = [
    (description, re.compile(pattern, re.MULTILINE))
    for description, pattern in (
        (
            "the header {}",
            r"fatal error: '?(\w[\w./+-]*)'?(?:: No such file|' file not found| file not found)",
        ),
        ("the library lib{}", r"(?:cannot find|library not found for) -l([\w.+-]+)"),
        (
            "the development files of {}",
            r"(?:Package '?|No package ')([\w.+-]+)'?,? (?:was not |required by .*not )?found",
        ),
        ("the development files of {}", r'ERROR: Dependency "([\w.+-]+)" not found'),
        (
            "the development files of {}",
            r'Could not find a package configuration file provided by\s+"([\w.+-]+)"',
        ),
        ("the development files of {}", r"CMake Error at .*\n\s*Could NOT find ([\w.+-]+)"),
        ("the program {}", r"([\w.+-]+) executable not found"),
        ("the program {}", r"(?:^|: )(?:\d+: )?([\w.+-]+): (?:command )?not found\r?$"),
        ("the program {}", r"command '([\w.+-]+)' failed: No such file"),
        ("the program {}", r"ERROR: Program '([\w.+-]+)[^']*' not found"),
        ("a {} compiler", r"(?:can't find|Cargo, the) (Rust) (?:compiler|package manager)"),
        ("a {} compiler", r"No CMAKE_(\w+)_COMPILER could be found"),
    )
]


def find_missing_system_dependency(output: str) -> str | None:
    """Return a phrase such as "the header zlib.h" for what the failed build with `output` lacked, or None."""
    matches = ((description, pattern.search(output)) for description, pattern in _PATTERNS)
    return next((description.format(match[1]) for description, match in matches if match), None)

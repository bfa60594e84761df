"""Parses XML from other tools, with limits on nesting and entities."""

import contextlib
import json
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

MAX_DEPTH = 100
# Runners copy color codes and other control characters into their reports, though XML forbids them.
_FORBIDDEN = re.compile(
    r"(\x1b|&#x1b;|&#27;)\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#(x0*([0-8bcef]|1[0-9a-f])|0*([0-8]|1[124-9]|2[0-9]|3[01]));",
    re.IGNORECASE,
)
_FIRST_TAG = re.compile(r"<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")


class ReportParseError(ValueError):
    """A report is malformed. `line_number` is the number of the line with the error, if known."""

    def __init__(self, message: str, line_number: int | None = None) -> None:
        super().__init__(message, line_number)
        self.line_number = line_number

    def __str__(self) -> str:
        return str(self.args[0])


class _EndOfProlog(Exception):
    """Stops the parser at the root element."""


def parse_xml(content: bytes) -> Element:
    """Return the root element, with namespaces removed from all tags."""
    try:
        root = _parse_without_entities(content)
    except ReportParseError:
        raise
    except (ElementTree.ParseError, expat.ExpatError, LookupError, ValueError):
        root = _repair_and_parse(content)
    level_elements = [root]
    for _ in range(MAX_DEPTH):
        if not (level_elements := [child for parent in level_elements for child in parent if len(child)]):
            break
    else:
        raise ReportParseError(f"nested deeper than the limit of {MAX_DEPTH} levels")
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def find_first_tag(content: bytes) -> str | None:
    """Return the first tag in `content`, which may be malformed, or None."""
    prefix_text = content[:4096].decode(json.detect_encoding(content), "replace")
    match = _FIRST_TAG.search(re.sub(r"(?s)<!--.*?(-->|$)", "", prefix_text))
    return match[1] if match else None


def _parse_without_entities(content: bytes | str) -> Element:
    def reject_entity(*_: object) -> None:
        raise ReportParseError(
            "the file declares XML entities, which are not supported in test reports",
            prolog_parser.CurrentLineNumber,
        )

    def stop_parsing(*_: object) -> None:
        raise _EndOfProlog

    prolog_parser = expat.ParserCreate()
    prolog_parser.EntityDeclHandler, prolog_parser.StartElementHandler = reject_entity, stop_parsing
    with contextlib.suppress(_EndOfProlog):
        prolog_parser.Parse(content)
    return ElementTree.fromstring(content)


def _repair_and_parse(content: bytes) -> Element:
    """Parse `content` with control characters removed, using the detected encoding instead of the declared encoding."""
    blank_line_count = 0
    try:
        text = _FORBIDDEN.sub("", content.decode(json.detect_encoding(content)))
        blank_line_count = text.count("\n", 0, len(text) - len(text.lstrip()))
        return _parse_without_entities(text.lstrip())
    except UnicodeError as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ReportParseError("not valid UTF-8, nor valid in its declared encoding", line_number) from None
    except (ElementTree.ParseError, expat.ExpatError) as error:
        line_number = error.position[0] if isinstance(error, ElementTree.ParseError) else error.lineno
        message = (
            "the file is empty" if not text.strip() else f"malformed XML: {expat.ErrorString(error.code)}"
        )
        raise ReportParseError(message, line_number + blank_line_count) from None

"""Parses YAML into lists, dictionaries and strings, and records the line of each key.

No scalar is converted, so 3.10 and `no` remain strings.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from repro.errors import UsageError
from repro.parsers.small_file import read_limited_file

MAX_YAML_BYTES = 256 * 1024
MAX_DEPTH = 20
# With aliases expanded.
MAX_VALUE_COUNT = 50_000

KeyPath = tuple[str | int, ...]


@dataclass
class YamlDocument:
    """The data of a YAML file, and the line number for each key path."""

    name: str
    data: Any = None
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)

    def make_error(self, keys: KeyPath, text: str) -> UsageError:
        """Return an error with the message `text`, prefixed by the file, line and key path of `keys`."""
        line_number = next(
            (
                self.line_numbers[keys[:length]]
                for length in range(len(keys), 0, -1)
                if keys[:length] in self.line_numbers
            ),
            1,
        )
        key_path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(
            "."
        )
        return UsageError(f"{self.name}:{line_number}: {key_path and key_path + ': '}{text}")

    @contextlib.contextmanager
    def locate_errors(self, *keys: str | int) -> Iterator[None]:
        """Return a context that prefixes each UsageError with the file, line and key path of `keys`."""
        try:
            yield
        except UsageError as error:
            raise self.make_error(keys, str(error)) from None


def read_yaml_document(path: Path) -> YamlDocument:
    """Return the document in `path`. Raise UsageError if the file is invalid or exceeds a limit."""
    name = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    content = read_limited_file(path, name, MAX_YAML_BYTES)
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = (
            "YAML does not allow a tab here; use spaces" if "'\\t'" in str(error.problem) else error.problem
        )
        raise UsageError(
            f"{name}:{line_number}: not valid YAML: {', '.join(filter(None, (error.context, problem)))}"
        ) from None
    except yaml.reader.ReaderError as error:
        line_number = content[: error.position].count(b"\n") + 1
        raise UsageError(f"{name}:{line_number}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels") from None
    document = YamlDocument(name)
    document.data = None if root is None else _YamlConverter(document).convert_node(root, ())
    return document


class _YamlConverter:
    """Converts PyYAML's nodes, and enforces the limits on depth and size."""

    def __init__(self, document: YamlDocument) -> None:
        self._document = document
        self._value_count = 0

    def convert_node(self, node: yaml.Node, keys: KeyPath, depth: int = 0) -> Any:
        """Return the value of `node`, which is at the key path `keys`."""
        self._check_limits(keys, depth)
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                raise self._document.make_error(keys, "contains a NUL character")
            return None if node.tag.endswith(":null") else node.value
        is_list = isinstance(node, yaml.SequenceNode)
        members = (
            {index: (item, item) for index, item in enumerate(node.value)}
            if is_list
            else self._get_mapping_items(node, keys, depth)
        )
        values = {}
        for key, (key_node, value) in members.items():
            self._document.line_numbers[(*keys, key)] = key_node.start_mark.line + 1
            values[key] = self.convert_node(value, (*keys, key), depth + 1)
        return list(values.values()) if is_list else values

    def _check_limits(self, keys: KeyPath, depth: int) -> None:
        self._value_count += 1
        if depth > MAX_DEPTH:
            raise self._document.make_error(keys[:2], f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._value_count > MAX_VALUE_COUNT:
            raise self._document.make_error(
                keys[:2], f"more than the limit of {MAX_VALUE_COUNT} values, with aliases expanded"
            )

    def _get_mapping_items(
        self, node: yaml.Node, keys: KeyPath, depth: int
    ) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise self._document.make_error(keys, "<< merges mappings only")
        merged_items: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        explicit_items: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._check_limits(keys, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._document.make_error(
                    keys, "a key must be plain text; quote a value that begins with {"
                )
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged_items = self._get_mapping_items(source, keys, depth + 1) | merged_items
            # Azure Pipelines uses conditions as keys, and the same condition may occur twice.
            elif key.value in explicit_items and not key.value.startswith("${{"):
                self._document.line_numbers[(*keys, key.value)] = key.start_mark.line + 1
                first_line_number = explicit_items[key.value][0].start_mark.line + 1
                raise self._document.make_error(
                    (*keys, key.value), f"duplicate key; it is also on line {first_line_number}"
                )
            else:
                explicit_items[key.value] = (key, value)
        return merged_items | explicit_items

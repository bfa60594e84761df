"""Finds the modules and identifiers that Python test files refer to, without running them."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_DOTTED_NAME = re.compile(r"\w+(\.\w+)*")


def find_referenced_names(test_paths: Iterable[Path], root: Path, import_roots: Sequence[Path]) -> set[str]:
    """Return the names that the files `test_paths` use, directly or through their test helpers.

    A helper is a conftest.py, or an imported module whose path below `root` has a directory named test*. Its top-level
    statements count, and a function or class counts if its name is used. `import_roots` resolve absolute imports.
    """
    names: set[str] = set()
    visited_paths = set(test_paths)
    pending_nodes = [(path, node) for path in visited_paths for node in _parse_statements(path)]
    unused_definitions: dict[str, list[tuple[Path, ast.stmt]]] = {}

    def add_helper(path: Path) -> None:
        if path in visited_paths or not path.is_file():
            return
        visited_paths.add(path)
        for node in _parse_statements(path):
            is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            # pytest calls hooks and automatic fixtures implicitly.
            if is_definition and not re.search(r"\bautouse=|^def pytest_", ast.unparse(node), re.MULTILINE):
                unused_definitions.setdefault(node.name, []).append((path, node))  # type: ignore[attr-defined]
            else:
                pending_nodes.append((path, node))

    for directory in {parent for path in visited_paths for parent in path.parents}:
        if directory.is_relative_to(root):
            add_helper(directory / "conftest.py")
    while pending_nodes:
        path, statement = pending_nodes.pop()
        for node in ast.walk(statement):
            names.update(_get_names(node))
            for module_path in _iterate_imported_paths(node, path, import_roots):
                if module_path.is_relative_to(root) and any(
                    part.startswith("test") for part in module_path.relative_to(root).parts[:-1]
                ):
                    add_helper(module_path)
        for name in names & unused_definitions.keys():
            pending_nodes += unused_definitions.pop(name)
    return names


def _parse_statements(path: Path) -> list[ast.stmt]:
    """Return the top-level statements of `path`. For syntax that this interpreter rejects, return only its imports."""
    source = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        modules = re.findall(r"^\s*(?:import|from) +([\w.]+)", source, re.MULTILINE)
        return [ast.Import([ast.alias(module.lstrip("."))]) for module in modules]


def _get_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return [name]
        # A name that is imported from a module counts where it is used, so that a re-export does not count.
        case ast.ImportFrom(module=str(name), level=0):
            return name.split(".")
        case ast.Import(names=aliases):
            return [part for alias in aliases for part in alias.name.split(".")]
        case ast.alias(name=name, asname=str()):
            return [name]
        # Such as the argument of pytest.importorskip.
        case ast.Constant(value=str(name)) if _DOTTED_NAME.fullmatch(name):
            return [name.partition(".")[0]]
    return []


def _iterate_imported_paths(node: ast.AST, path: Path, import_roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the possible files of the modules and packages that `node`, which is in `path`, imports."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return
    prefix, level = ((node.module or ""), node.level) if isinstance(node, ast.ImportFrom) else ("", 0)
    for directory in path.parents[level - 1 : level] if level else (path.parent, *import_roots):
        for alias in node.names:
            module_path = directory
            for part in filter(None, f"{prefix}.{alias.name}".split(".")):
                module_path /= part
                yield from (module_path.with_suffix(".py"), module_path / "__init__.py")

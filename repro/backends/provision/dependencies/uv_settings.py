"""A project's workspace, package sources and resolver settings, in the form that uv reads."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from repro.backends.provision.uv import run_uv
from repro.project.package_metadata import PackageMetadata, get_table, read_toml
from repro.project.requirements import parse_package_name

# The keys of [tool.uv] that change which packages `uv pip install` selects, or how it builds them.
_RESOLVER_KEYS = (
    "build-constraint-dependencies",
    "config-settings",
    "config-settings-package",
    "constraint-dependencies",
    "dependency-metadata",
    "exclude-dependencies",
    "exclude-newer",
    "exclude-newer-package",
    "extra-build-dependencies",
    "extra-build-variables",
    "extra-index-url",
    "find-links",
    "index",
    "index-strategy",
    "index-url",
    "no-binary-package",
    "override-dependencies",
    "prerelease",
)


class UvSettings:
    """The settings of the package `metadata` and of the uv workspace that it belongs to."""

    def __init__(self, metadata: PackageMetadata) -> None:
        self._metadata, root = metadata, metadata.directory
        has_workspace = any(
            b"workspace" in path.read_bytes()
            for directory in (root, *root.parents)
            if (path := directory / "pyproject.toml").is_file()
        )
        self.workspace_root = (
            self._query_workspace("dir")[0] if has_workspace and "project" in metadata.pyproject else root
        )
        self._workspace = metadata if self.workspace_root == root else PackageMetadata(self.workspace_root)

    def _query_workspace(self, *arguments: str) -> list[Path]:
        output = run_uv(
            self._metadata.directory, "reading the uv workspace", "workspace", *arguments, "--no-config"
        )
        return [Path(line) for line in output.splitlines()]

    @cached_property
    def members(self) -> dict[str, Path]:
        """The directory of each workspace member, by canonical name."""
        if not self._workspace.get_tool_table("uv", "workspace"):
            return {}
        return {PackageMetadata(path).name or "": path for path in self._query_workspace("list", "--paths")}

    def _iterate_sources(self, package: PackageMetadata) -> Iterator[tuple[str, Any, Path]]:
        """Yield the name, source and base directory of each source for `package`. Later entries take precedence."""
        for owner in (self._workspace, package):
            for name, source in owner.get_tool_table("uv", "sources").items():
                yield canonicalize_name(name), source, owner.directory

    def get_local_sources(self, package: PackageMetadata) -> dict[str, Path]:
        """Return the paths of the dependencies of `package` that come from the workspace or from a path."""
        paths = {}
        for name, source, directory in self._iterate_sources(package):
            for entry in source if isinstance(source, list) else [source]:
                path = (
                    directory / entry["path"]
                    if "path" in entry
                    else entry.get("workspace") and self.members.get(name)
                )
                if path:
                    paths[name] = path
        return paths

    def format_pyproject(self, lines: tuple[str, ...], overridden_names: set[str], is_locked: bool) -> str:
        """Return a pyproject.toml with the settings, whose dependencies are the `lines` that have a remote source."""
        table = read_toml(self.workspace_root / "uv.toml") | self._workspace.get_tool_table("uv")
        settings = {key: table[key] for key in _RESOLVER_KEYS if key in table}
        for key in {"override-dependencies", "constraint-dependencies"} & settings.keys():
            settings[key] = [
                line for line in settings[key] if parse_package_name(line) not in overridden_names
            ]
        if "find-links" in settings:
            settings["find-links"] = [
                link if "://" in link else str(self.workspace_root / link) for link in settings["find-links"]
            ]
        member_indexes = (
            [] if self._workspace is self._metadata else self._metadata.get_tool_table("uv", "index")
        )
        if indexes := [*member_indexes, *settings.get("index", ()), *self._list_other_indexes()]:
            settings["index"] = list({index.get("name", index["url"]): index for index in indexes}.values())
        remote_sources = self._get_remote_sources(is_locked)
        dependencies = [line for line in lines if parse_package_name(line) in remote_sources]
        if names := set(map(parse_package_name, dependencies)):
            settings["sources"] = {name: source for name, source in remote_sources.items() if name in names}
        if not settings:
            return ""
        import tomli_w

        project = {"name": "declared-dependencies", "version": "0", "dependencies": dependencies}
        return tomli_w.dumps({"project": project, "tool": {"uv": settings}})

    def _get_remote_sources(self, is_locked: bool) -> dict[str, Any]:
        # A lock file has the commit of a Git source, which takes precedence over the source's branch.
        kinds = {"index"} if is_locked else {"index", "git", "url"}
        sources: dict[str, Any] = {}
        for name, source, _ in self._iterate_sources(self._metadata):
            entries = source if isinstance(source, list) else [source]
            # An entry for one extra or group is an alternative that is not selected by default.
            sources[name] = [
                entry for entry in entries if kinds & entry.keys() and not {"extra", "group"} & entry.keys()
            ]
        poetry = self._metadata.get_tool_table("poetry")
        index_names = {index["name"] for index in self._list_other_indexes()}
        for owner in (poetry, *poetry.get("group", {}).values()):
            for name, constraint in owner.get("dependencies", {}).items():
                if (index_name := get_table(constraint, "source")) and index_name in index_names:
                    sources[canonicalize_name(name)] = {"index": index_name}
        return {name: source for name, source in sources.items() if source}

    def _list_other_indexes(self) -> list[dict[str, Any]]:
        """Return the indexes of Poetry and PDM. The one named PyPI is left to this machine's settings."""
        return [
            {"name": source["name"], "url": source["url"], "explicit": source.get("priority") == "explicit"}
            for tool_name in ("poetry", "pdm")
            for source in self._metadata.get_tool_table(tool_name, "source")
            if "url" in source and source["name"].lower() != "pypi"
        ]

"""Packs the project's files on the client, and unpacks them in a node's cache."""

import contextlib
import io
import itertools
import json
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import Timeout

from repro.backends.provision.target import add_files
from repro.errors import UnavailableError, UsageError
from repro.model.config import SuiteConfig
from repro.project.files import SOURCE_LIST_PATH, list_source_files
from repro.project.test_paths import find_test_path
from repro.store.cache import acquire_file_lock, compute_content_key, get_cache_directory

MAX_PROJECT_BYTES = 1 << 30


def pack_project(suite: SuiteConfig, tests: Iterable[str]) -> bytes:
    """Return a tar archive of the files that a container gets, and of the built programs that `tests` name."""
    test_paths = (find_test_path(test, suite.local_directory) for test in (*tests, *suite.programs))
    programs = (path for path in test_paths if path and path.is_file() and path.is_relative_to(suite.root))
    sources = list_source_files(suite.root)
    paths = sorted({*sources, *(path.relative_to(suite.root).as_posix() for path in programs)})
    if sum((suite.root / path).lstat().st_size for path in paths) > MAX_PROJECT_BYTES:
        raise UsageError(
            f"{suite.root} exceeds the limit of {MAX_PROJECT_BYTES >> 30} GiB for --scheduler; "
            "add the large files that the tests do not need to .gitignore"
        )
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in paths:
            tar.add(suite.root / path, path, recursive=False)
        add_files(tar, {SOURCE_LIST_PATH: json.dumps(sources).encode()})
    return archive.getvalue()


@contextlib.contextmanager
def unpack_project(archive: bytes, project_key: str) -> Iterator[Path]:
    """Yield a temporary directory with the contents of `archive`.

    Runs with the same `project_key` get the same path, so that its cached environments and builds are reused.
    """
    with contextlib.ExitStack() as stack:
        for slot in itertools.count():
            with contextlib.suppress(Timeout):
                stack.enter_context(
                    acquire_file_lock(key := compute_content_key(project_key, str(slot)), timeout=0)
                )
                break
        directory = get_cache_directory("copies") / key
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        try:
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                tar.extractall(directory, filter="tar")
        except (OSError, tarfile.TarError) as error:
            raise UnavailableError(f"cannot unpack the project in {directory}: {error}") from error
        yield directory

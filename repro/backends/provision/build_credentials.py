"""Lets a build read the project's tracked credential files without storing them in its image."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from repro.backends.provision.file_sync import remove_files, send_files
from repro.backends.provision.target import REPRO_DIRECTORY, WORK_DIRECTORY, BuildTarget

# Runs on the target, which has Python but not always find or cmp. Unrelated files can be identical
# to a very small file, so those are not compared. Other file systems are not part of the image.
_LINK_COPIES_SCRIPT = """
import filecmp, os, stat, sys
sources = [path for path in sys.argv[1:] if os.path.isfile(path) and os.path.getsize(path) >= 8]
sizes = set(map(os.path.getsize, sources))
for directory, subdirectories, names in os.walk("/"):
    subdirectories[:] = [name for name in subdirectories if not os.path.ismount(os.path.join(directory, name))]
    for path in (os.path.join(directory, name) for name in names):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size in sizes and path not in sources:
            source = next((source for source in sources if filecmp.cmp(source, path, shallow=False)), None)
            if source and not os.path.ismount(path):
                os.unlink(path)
                os.symlink(source, path)
"""


@contextlib.contextmanager
def inject_credential_files(target: BuildTarget, root: Path, paths: Sequence[str]) -> Iterator[None]:
    """Copy `paths` to `target` for the duration of the context. On exit, replace the build's copies with symlinks.

    The links resolve again in the container that runs the attempts, which receives the whole checkout.
    """
    if not paths:
        yield
        return
    send_files(target, root, paths, {})
    yield
    target_paths = (f"{WORK_DIRECTORY}/{path}" for path in paths)
    python = f"{REPRO_DIRECTORY}/bin/repro-python"
    target.check_script(shlex.join([python, "-IB", "-c", _LINK_COPIES_SCRIPT, *target_paths]))
    remove_files(target, paths)

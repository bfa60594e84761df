"""The compiler cache, which all builds on a Docker daemon share, and the statistics of one build step."""

import contextlib
from collections.abc import Callable, Iterator

from repro.backends.provision.network_settings import DOWNLOADS_DIRECTORY
from repro.backends.provision.target import BuildTarget
from repro.text import pluralize

_STATISTICS_PATH = "/tmp/repro-ccache-statistics"
_VARIABLES = {
    "CCACHE_DIR": f"{DOWNLOADS_DIRECTORY}/ccache",
    # The default, the compiler's modification time, may differ between images that have the same compiler.
    "CCACHE_COMPILERCHECK": "content",
    # ccache otherwise bypasses the cache for files that were just copied. No file is edited during a build.
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    "CCACHE_STATSLOG": _STATISTICS_PATH,
}


@contextlib.contextmanager
def enable_compiler_cache(
    target: BuildTarget, log_progress: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Yield the variables that enable ccache. If the block compiled anything, log the miss and hit counts."""
    yield _VARIABLES
    statistics = target.read_file(_STATISTICS_PATH)
    if statistics is None:
        return
    target.check_script(f"rm {_STATISTICS_PATH}")
    # Each invocation writes a comment with the source file, and then one line for each counter that it increments.
    counters = statistics.splitlines()
    miss_count = counters.count(b"cache_miss")
    hit_count = counters.count(b"direct_cache_hit") + counters.count(b"preprocessed_cache_hit")
    if miss_count or hit_count:
        log_progress(f"  compiled {pluralize(miss_count, 'file')}, and reused {hit_count} from the cache")

"""The history's tables. docs/history.md describes them; a change needs a new VERSION and a migration."""

VERSION = 1
# "RPRO", in SQLite's header.
APPLICATION_ID = 0x5250524F
# Optional, and created on first use. A reader that ignores it loses no count, so the format is still 1.
INCOMPLETE_RUNS_TABLE = "CREATE TABLE IF NOT EXISTS incomplete_runs (occasion INTEGER PRIMARY KEY)"
TABLES = (
    "CREATE TABLE occasions (id INTEGER PRIMARY KEY, at REAL NOT NULL, revision TEXT, attempts INT NOT NULL)",
    "CREATE TABLE sources (key TEXT PRIMARY KEY, occasion INT NOT NULL) WITHOUT ROWID",
    "CREATE INDEX sources_of_occasion ON sources (occasion)",
    "CREATE TABLE places (id INTEGER PRIMARY KEY, value TEXT NOT NULL UNIQUE)",
    "CREATE TABLE fingerprints (id INTEGER PRIMARY KEY, value TEXT NOT NULL UNIQUE)",
    """CREATE TABLE series (id INTEGER PRIMARY KEY, test TEXT NOT NULL, place INT NOT NULL, command TEXT NOT NULL,
        attempts INT NOT NULL, failures INT NOT NULL, last_at REAL NOT NULL, seconds REAL, UNIQUE (test, place))""",
    """CREATE TABLE counts (series INT, at REAL, occasion INT, attempts INT NOT NULL, failures INT NOT NULL,
        fingerprint INT, PRIMARY KEY (series, at, occasion)) WITHOUT ROWID""",
    """CREATE TABLE failures (id INTEGER PRIMARY KEY, series INT NOT NULL, signature TEXT NOT NULL, at REAL NOT NULL,
        occasion INT NOT NULL, count INT NOT NULL, message TEXT NOT NULL, stack TEXT, console TEXT)""",
    "CREATE INDEX failures_in_order ON failures (series, signature, at, occasion, count)",
    "CREATE INDEX failures_with_logs ON failures (at) WHERE console IS NOT NULL",
)

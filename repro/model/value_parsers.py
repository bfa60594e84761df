"""Parsers for numbers in options and matrix files. Each raises ValueError with a description of valid values."""

import re

MAX_JOB_COUNT = 1024
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


def parse_integer(text: str, minimum: int = 0, maximum: int = 10**9) -> int:
    """Return the integer in `text`, which must be from `minimum` to `maximum`."""
    if not (re.fullmatch(r"[0-9]{1,12}", text.strip()) and minimum <= int(text) <= maximum):
        raise ValueError(f"an integer from {minimum} to {maximum}")
    return int(text)


def parse_positive_integer(text: str) -> int:
    """Return the integer in `text`, which must be at least 1."""
    return parse_integer(text, 1)


def parse_job_count(text: str) -> int:
    """Return the number of concurrent attempts in `text`."""
    return parse_integer(text, 1, MAX_JOB_COUNT)


def parse_shard(text: str) -> str:
    """Return `text` in the canonical form NUMBER/COUNT."""
    match = re.fullmatch(r"([0-9]{1,4}) ?/ ?([0-9]{1,4})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("a shard number and the shard count, from 1/N to N/N")
    return f"{int(match[1])}/{int(match[2])}"


def get_shard_size(total_count: int, shard: str) -> int:
    """Return the size of `shard`. The sizes of all shards sum to `total_count`."""
    shard_number, shard_count = map(int, shard.split("/"))
    return total_count // shard_count + (shard_number <= total_count % shard_count)


def parse_duration(text: str) -> float:
    """Return the duration in `text`, in seconds."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+) ?([smh]?)", text.strip())
    if not match or not float(match[1]):
        raise ValueError("a duration above zero, such as 90, 1.5, 10m or 2h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def parse_percentage_points(text: str) -> float:
    """Return the percentage points in `text` as a fraction."""
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?)%?", text.strip())
    if not match or float(match[1]) < 0.1:
        raise ValueError("percentage points from 0.1 to 99")
    return float(match[1]) / 100


def parse_confidence(text: str) -> float:
    """Return the percentage or fraction in `text` as a fraction."""
    match = re.fullmatch(r"([0-9]{0,2}\.?[0-9]+)%?", text.strip())
    value = float(match[1]) / (100 if float(match[1]) >= 1 else 1) if match else 0
    if not 0.5 <= value < 1:
        raise ValueError("a percentage from 50 to below 100")
    return value

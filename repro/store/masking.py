"""Masks secrets in everything that is stored or displayed.

In output a secret becomes MASK. In the fields that identify a row it becomes MASK followed by a digest,
so that rows are equal after masking exactly if they were equal before.
"""

import functools
import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from repro.analysis.signature import normalize_line
from repro.model.conditions import get_condition_variables
from repro.model.config import RunConfig
from repro.model.records import Attempt
from repro.project.credential_files import is_dotenv_file, read_dotenv_file
from repro.project.files import scan_files
from repro.store.secret_patterns import (
    SecretMatch,
    find_command_secrets,
    find_url_secrets,
    is_secret_value,
    is_secret_variable,
)

MASK = "***"
MASK_WITH_DIGEST = re.compile(r"\*\*\*[0-9a-f]{8}")
_MASKED_VALUE = re.compile(r"\*\*\*(?:[0-9a-f]{8})?")
# pytest shortens long values in its messages, so substrings of this length are masked too.
_FRAGMENT_LENGTH = 8
# A shorter secret is masked only after its variable or option name.
_MIN_LENGTH_IN_OUTPUT = 4
# A password such as "test" or "postgres" also occurs in test ids, which must stay runnable.
_MIN_LENGTH_IN_IDS = 10
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{6,}")
# A .env value under an ordinary name, unless it is a lowercase word, a path, a host name or a URL.
_OPAQUE_VALUE = re.compile(r"(?![a-z]+$|[./~]|[a-z\d.-]+\.[a-z\d]+(:\d+)?$|.*://).{8,}", re.DOTALL)
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{10})[\w+/=-]{16,}")
# These fields of a record name a platform, even if a variable such as CACHE_KEY has the same value.
_PLATFORM_FIELDS = ("platform", "arch", "execution", "system")
_TEST_PARAMETERS = re.compile(r"\w[\[(]")
# A Basic credential is encoded, so searching for the known secrets would miss it.
_AUTHORIZATION = re.compile(r"""uthorization["']?[:=,] ?b?["']?(?:Basic|Bearer) ([\w+/=.~-]{8,})""")

Span = tuple[int, int]


@functools.cache
def _mask_with_digest(value: str) -> str:
    """Return MASK plus an scrypt digest of `value` (64 MiB, about 0.2 s). The fixed salt gives all shards equal digests."""
    password = value.encode(errors="surrogatepass")
    digest = hashlib.scrypt(
        password, salt=b"ci-repro row identity", n=1 << 16, r=8, p=1, maxmem=1 << 27, dklen=4
    )
    return MASK + digest.hex()


class SecretMasker:
    """Masks the secrets detected in `variables`, `command_lines` and `dotenv_variables`."""

    def __init__(
        self,
        variables: Iterable[tuple[str, str]],
        command_lines: Iterable[str] = (),
        dotenv_variables: Iterable[tuple[str, str]] = (),
    ) -> None:
        # Maps each secret to the prefixes that preceded the secret in the inputs.
        self._contexts: dict[str, set[str]] = {}
        # .env values that may be secrets, which are masked in output but not in row identifiers.
        self._opaque_values: set[str] = set()
        for name, value in variables:
            self._add_variable(name, value)
        for name, value in dotenv_variables:
            self._add_variable(name, value)
            if _RANDOM_VALUE.fullmatch(value) and is_secret_value(name, value):
                self._add_secret(value, f"{name}=")
            elif _OPAQUE_VALUE.fullmatch(value) and is_secret_value(name, value):
                self._opaque_values.add(value)
        for line in command_lines:
            self._add_matches(line)
        values = {
            encoded_value
            for value in self._contexts
            if len(value) >= _MIN_LENGTH_IN_OUTPUT and is_secret_value("password", value)
            for encoded_value in (value, unquote(value), quote(value, safe="", errors="replace"))
        }
        self._values_in_ids = {
            value
            for value in values
            if len(value) >= _MIN_LENGTH_IN_IDS or _LETTERS_AND_DIGITS.fullmatch(value)
        }
        self._fragments = {
            value[start_index : start_index + _FRAGMENT_LENGTH]
            for value in values
            for start_index in range(max(1, len(value) - _FRAGMENT_LENGTH + 1))
        }

    def _add_variable(self, name: str, value: str) -> None:
        if is_secret_variable(name, value):
            self._add_secret(value.strip(), f"{name}=", f"{name}': '", f'{name}": "')
        self._add_matches(value)

    def _add_matches(self, text: str) -> None:
        for match in (*find_url_secrets(text), *find_command_secrets(text)):
            self._add_secret(text[match.start : match.end], text[match.context_start : match.start])

    def _add_secret(self, value: str, *contexts: str) -> None:
        if not _MASKED_VALUE.fullmatch(value):
            self._contexts.setdefault(value, set()).update(contexts)

    def mask_text(self, text: str) -> str:
        """Return `text` with each secret replaced by MASK."""
        spans = [
            *_find_value_spans(text, self._fragments),
            *_find_value_spans(text, self._opaque_values),
            *self._find_contextual_spans(text),
            *_get_spans(find_url_secrets(text)),
            *(match.span(1) for match in (_AUTHORIZATION.finditer(text) if "uthorization" in text else ())),
        ]
        return _replace_spans(text, spans, lambda _: MASK)

    def mask_attempt(self, attempt: Attempt) -> Attempt:
        """Return `attempt` with the secrets in its signatures, messages and test ids masked."""
        return replace(
            attempt,
            signature=attempt.signature and self._mask_signature(attempt.signature),
            message=self.mask_text(attempt.message),
            running_tests=tuple(map(self.mask_test_ids, attempt.running_tests)),
            failed_cases=tuple(map(self.mask_test_ids, attempt.failed_cases)),
            skipped_parts=tuple(map(self.mask_test_ids, attempt.skipped_parts)),
            extra_failures=tuple(
                (self._mask_signature(signature), self.mask_text(message))
                for signature, message in attempt.extra_failures
            ),
        )

    def _mask_signature(self, signature: str) -> str:
        """Mask `signature` without a digest, so that the signature is stable when the secret is rotated."""
        values = self._values_in_ids | self._opaque_values
        # A signature may be a line of output that was normalized and truncated.
        values |= {
            normalized_value
            for value in values
            if len(normalized_value := normalize_line(value)) >= _FRAGMENT_LENGTH
        }
        truncated_spans = (
            (start_index, len(signature))
            for value in values
            if (start_index := signature.rfind(value[:_FRAGMENT_LENGTH])) >= 0
            and value.startswith(signature[start_index:])
        )
        spans = [
            *_find_value_spans(signature, values),
            *truncated_spans,
            *self._find_contextual_spans(signature),
            *_get_spans(find_url_secrets(signature)),
        ]
        return _replace_spans(signature, spans, lambda _: MASK)

    def mask_identifiers(self, data: Any) -> Any:
        """Return `data` with a mask and digest for each secret in its ids, commands, conditions and other strings."""
        if isinstance(data, str):
            return self._mask_identifier(data) if self._identifier_trigger.search(data) else data
        if isinstance(data, dict):
            return {key: self._mask_field(key, value) for key, value in data.items()}
        return list(map(self.mask_identifiers, data)) if isinstance(data, (list, tuple)) else data

    @functools.cached_property
    def _identifier_trigger(self) -> re.Pattern[str]:
        """Matches every string that `_mask_identifier` may change, and the JSON of such a string."""
        values = {"env.", "://", *self._values_in_ids, *self._contexts}
        return re.compile("|".join(map(re.escape, values | {json.dumps(value)[1:-1] for value in values})))

    def may_mask_json(self, json_text: str) -> bool:
        """Return False if `mask_identifiers` would mask nothing in the data that `json_text` encodes."""
        return bool(self._identifier_trigger.search(json_text))

    def _mask_identifier(self, data: str) -> str:
        name, separator, value = data.partition("=")
        if separator and name.startswith("env."):
            return f"{name}={self._mask_field(name, value)}"
        # A URL among a test's parameters is test data, unless the password is a known secret or mixes letters and digits.
        parameters_match = _TEST_PARAMETERS.search(data) if "://" in data else None
        url_secrets = (
            match
            for match in find_url_secrets(data)
            if not parameters_match
            or match.start < parameters_match.end()
            or _LETTERS_AND_DIGITS.fullmatch(data[match.start : match.end])
        )
        spans = [
            *_find_value_spans(data, self._values_in_ids),
            *self._find_contextual_spans(data),
            *_get_spans(url_secrets),
        ]
        return _replace_spans(data, spans, _mask_with_digest)

    def _mask_field(self, name: str, value: Any) -> Any:
        if name.startswith("env.") and isinstance(value, str) and is_secret_variable(name[4:], value):
            return _replace_spans(value, [(0, len(value))], _mask_with_digest)
        return value if name in _PLATFORM_FIELDS else self.mask_identifiers(value)

    def mask_test_ids(self, text: str) -> str:
        """Mask `text`, one test id or several joined by NUL. A faster equivalent of `mask_identifiers`."""
        if "://" in text:
            return "\0".join(map(self.mask_identifiers, text.split("\0")))
        spans = [*_find_value_spans(text, self._values_in_ids), *self._find_contextual_spans(text)]
        return _replace_spans(text, spans, _mask_with_digest)

    def restore_masked(self, text: str) -> str | None:
        """Undo `mask_identifiers` for an argument or a condition's value. Return None if a secret in `text` is unknown."""
        if MASK in MASK_WITH_DIGEST.sub("", text):
            return None
        for masked_value in set(MASK_WITH_DIGEST.findall(text)):
            value = next(
                (value for value in self._contexts if _mask_with_digest(value) == masked_value), None
            )
            if value is None:
                return None
            text = text.replace(masked_value, value)
        return text

    def _find_contextual_spans(self, text: str) -> Iterator[Span]:
        for value, contexts in self._contexts.items():
            if value in text:
                for context in contexts:
                    for match in re.finditer(rf"{re.escape(context)}({re.escape(value)})(?!\w)", text):
                        yield match.span(1)


def _get_spans(matches: Iterable[SecretMatch]) -> Iterator[Span]:
    return ((match.start, match.end) for match in matches)


def _find_value_spans(text: str, values: Iterable[str]) -> Iterator[Span]:
    return (
        match.span() for value in values if value in text for match in re.finditer(re.escape(value), text)
    )


def _replace_spans(text: str, spans: list[Span], get_mask: Callable[[str], str]) -> str:
    """Merge overlapping `spans` and replace each with `get_mask` of its text. Existing masks are preserved."""
    if not spans:
        return text
    masked_indexes = {index for match in _MASKED_VALUE.finditer(text) for index in range(*match.span())}
    merged_spans: list[Span] = []
    for start_index, end_index in sorted(spans):
        if masked_indexes.issuperset(range(start_index, end_index)):
            continue
        if merged_spans and start_index <= merged_spans[-1][1]:
            merged_spans[-1] = (merged_spans[-1][0], max(end_index, merged_spans[-1][1]))
        else:
            merged_spans.append((start_index, end_index))
    segments, index = [], 0
    for start_index, end_index in merged_spans:
        segments += [text[index:start_index], get_mask(text[start_index:end_index])]
        index = end_index
    return "".join([*segments, text[index:]])


def collect_secrets(
    root: Path, variables: Iterable[tuple[str, str]] = (), command_lines: Iterable[str] = ()
) -> SecretMasker:
    """Return a masker for the secrets in this process's environment, the .env files in `root`, `variables` and `command_lines`."""
    return SecretMasker([*os.environ.items(), *variables], command_lines, _read_dotenv_files(root))


def _read_dotenv_files(root: Path) -> Iterator[tuple[str, str]]:
    # Outside a project, `root` can be a home directory, which is too large to search.
    is_project = root not in (Path.home(), root.parent) and not root.name.endswith("-packages")
    paths = (path for path, _ in scan_files(root)) if is_project else [".env"]
    for path in filter(is_dotenv_file, paths):
        yield from read_dotenv_file(root / path)


def create_masker(config: RunConfig) -> SecretMasker:
    """Return a masker for every secret that a run of `config` could reveal."""
    suite = config.suite
    condition_variables = [
        item for leg in config.legs for item in get_condition_variables(leg.conditions).items()
    ]
    command_lines = [
        suite.command or "",
        shlex.join(suite.runner_args),
        *config.shared_arguments,
        *suite.setup,
        *(suite.build or ()),
        *(suite.requirements or ()),
        # With --command, the tests and neighbors are command lines too.
        *(
            (*config.tests, *config.neighbors.preceding_tests, *config.neighbors.concurrent_tests)
            if suite.command
            else ()
        ),
    ]
    return collect_secrets(suite.root, [*suite.env.items(), *condition_variables], command_lines)

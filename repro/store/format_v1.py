"""Format 1 of `run.jsonl`: the stored name of every record kind and field. docs/runs.md describes it.

Stored names never change. Renaming a class or an attribute changes only the Python side of these tables.
"""

import dataclasses
from typing import Any

from repro.model.records import (
    Attempt,
    AttemptRole,
    Conclusion,
    ControlCheckRecord,
    DiscardRecord,
    EndRecord,
    Fingerprint,
    HeaderRecord,
    MergedRunRecord,
    Note,
    Outcome,
    Record,
    ResumeRecord,
    Row,
    RowEnvironmentRecord,
    SourceDigestRecord,
)

# For each kind: its class, and its stored keys. KEY:ATTRIBUTE is a key whose attribute has another name.
_KINDS: dict[str, tuple[type[Record], str]] = {
    "header": (
        HeaderRecord,
        "format:format_version started:start_time retries:retry_count folder:directory id shard"
        " leg:leg_number options",
    ),
    "fingerprint": (Fingerprint, "facts:properties"),
    "row": (
        Row,
        "test platform conditions arch execution planned:planned_count command fingerprint:fingerprint_index"
        " before:preceding_tests beside:concurrent_tests collect:collected_paths purpose is_named system",
    ),
    "placed": (RowEnvironmentRecord, "row:row_index arch execution fingerprint:fingerprint_index system"),
    "attempt": (
        Attempt,
        "row:row_index outcome seconds:duration role count start:start_id forked:is_forked"
        " whole:is_full_exit lone:is_serial draws:seeds signature message log:log_path dump:dump_path"
        " running:running_tests also:extra_failures failed_cases skipped_parts case_count",
    ),
    "note": (Note, "text row:row_index is_error is_gap:is_incomplete"),
    "checked": (ControlCheckRecord, "row:row_index text"),
    "amendment": (DiscardRecord, "row:row_index keep:retained_attempts text"),
    "source": (SourceDigestRecord, "digest"),
    "conclusion": (
        Conclusion,
        "answer verdict cause rows:row_indexes signatures unlike:unmatched_signatures"
        " tried:completed_trials untried:incomplete_trials search_seconds",
    ),
    "resumed": (ResumeRecord, "at:timestamp"),
    "part": (MergedRunRecord, "number:part_number"),
    "end": (EndRecord, "reason seconds:duration"),
}
_ATTRIBUTES = {
    kind: {entry.partition(":")[0]: entry.rpartition(":")[2] for entry in keys.split()}
    for kind, (_, keys) in _KINDS.items()
}
_KIND_NAMES = {record_class: kind for kind, (record_class, _) in _KINDS.items()}
_ATTEMPT_DEFAULTS: dict[str, object] = {field.name: field.default for field in dataclasses.fields(Attempt)}
_ATTEMPT_DEFAULTS["seeds"] = {}
_ATTEMPT_FIELDS = [(key, name, _ATTEMPT_DEFAULTS[name]) for key, name in _ATTRIBUTES["attempt"].items()]
# Format 1 has no key for `Note.expires_on_resume`, so this prefix of the text is part of the format.
_BUDGET_NOTE_PREFIX = "The budget ended the row"


def encode_record(record: Record) -> dict[str, Any]:
    """Return the JSON object of `record`. For an Attempt, fields with default values are omitted."""
    if isinstance(record, Attempt):
        fields = {
            key: value
            for key, attribute_name, default_value in _ATTEMPT_FIELDS
            if (value := getattr(record, attribute_name)) != default_value
        }
        return {"kind": "attempt", **fields}
    kind = _KIND_NAMES[type(record)]
    return {
        "kind": kind,
        **{key: getattr(record, attribute_name) for key, attribute_name in _ATTRIBUTES[kind].items()},
    }


def decode_record(json_object: dict[str, Any]) -> Record:
    """Return the record for a JSON object. Raise LookupError, TypeError or ValueError if `json_object` is invalid."""
    kind = json_object["kind"]
    attributes = _ATTRIBUTES[kind]
    fields = {attributes[key]: value for key, value in json_object.items() if key != "kind"}
    if kind == "attempt":
        fields["outcome"] = Outcome(fields["outcome"])
        fields["role"] = AttemptRole(fields.get("role", AttemptRole.MEASUREMENT))
    elif kind == "note" and fields["text"].startswith(_BUDGET_NOTE_PREFIX):
        fields["expires_on_resume"] = True
    return _KINDS[kind][0](**fields)


def create_budget_note(row_index: int, planned_count: int) -> Note:
    """Return the note for a row that the budget stopped early. Resuming the run removes the note."""
    text = f"{_BUDGET_NOTE_PREFIX} before its {planned_count} attempts. Increase --budget to run them all."
    return Note(text, row_index, expires_on_resume=True)

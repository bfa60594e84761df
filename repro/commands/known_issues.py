"""Applies Known Issue rules to a result's failure groups, and generates rules for them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.analysis.known_issues.generation import generate_rule
from repro.analysis.known_issues.matching import matches_text
from repro.analysis.known_issues.mismatches import explain_mismatch
from repro.commands.base import IssueDraft
from repro.commands.result_data import GroupData, MismatchData, RuleData
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.store.cache import compute_content_key

_MAX_EXPLAINED_GROUPS = 50
_MAX_COMPARED_GROUPS = 200
_MAX_ISSUES = 100


def label_group(
    group: GroupData, match_counts: Mapping[str | None, int], rules: Sequence[KnownIssueRule]
) -> None:
    """Add the matching rules to `group`. `match_counts` is by rule name; None counts unmatched failures."""
    group["label"] = "new" if match_counts.get(None) else "known"
    group["known"] = [
        {"rule": rule.name, "count": match_counts[rule.name], "build_retry": rule.build_retry}
        for rule in rules
        if match_counts.get(rule.name)
    ]
    group["new"] = match_counts.get(None, 0)


@dataclass(frozen=True)
class FailureSamples:
    """Failure groups with their distinct examples, and the output of passing attempts."""

    groups: list[GroupData]
    examples: Sequence[Sequence[FailureText]]
    passing_output: str

    def evaluate_rule(self, rule: KnownIssueRule) -> RuleData:
        """Return the match count of `rule`, or why it matches nothing. The groups must be labeled."""
        match_count = sum(
            match["count"]
            for group in self.groups
            for match in group.get("known", ())
            if match["rule"] == rule.name
        )
        mismatch = self._explain_mismatch(rule) if self.groups and not match_count else None
        return {"name": rule.name, "rule": rule.to_json(), "matches": match_count, "miss": mismatch}

    def draft_issues(self, directory: Path) -> list[IssueDraft]:
        """Add a generated rule and an issue path to each group, and return the drafts."""
        drafts, passing_line_count = [], len(self.passing_output.splitlines())
        for index, group in enumerate(self.groups[:_MAX_ISSUES]):
            rule, examples = self._generate_rule(index), self.examples[index]
            # The name depends only on the signature, so that a later run replaces the same file.
            slug = "-".join(re.findall(r"[a-z0-9]+", group["signature"].lower()))[:50]
            group["rule"] = rule.to_json() if rule else None
            group["issue"] = str(directory / f"{slug}-{compute_content_key(group['signature'])[:6]}.md")
            drafts.append(IssueDraft(group, examples[0], len(examples), passing_line_count))
        return drafts

    def _generate_rule(self, group_index: int) -> KnownIssueRule | None:
        other_examples = [
            examples[0]
            for index, examples in enumerate(self.examples[:_MAX_COMPARED_GROUPS])
            if index != group_index
        ]
        return generate_rule(self.examples[group_index], self.passing_output, other_examples)

    def _explain_mismatch(self, rule: KnownIssueRule) -> MismatchData:
        # The rule was most likely written for a failure that no other rule matches.
        indexes = sorted(
            range(len(self.groups)), key=lambda index: self.groups[index].get("label") == "known"
        )
        mismatches = {
            index: explain_mismatch(rule, self.examples[index][0])
            for index in indexes[:_MAX_EXPLAINED_GROUPS]
        }
        index, mismatch = max(mismatches.items(), key=lambda item: item[1].occurring_entry_count)
        suggestion = mismatch.corrected_rule
        if suggestion is None or matches_text(suggestion, self.passing_output, is_log=True):
            suggestion = self._generate_rule(index)
        return {
            "failure": self.groups[index]["signature"],
            "is_near": mismatch.occurring_entry_count > 0,
            "reasons": mismatch.reasons,
            "offer": suggestion.to_json() | {"BuildRetry": rule.build_retry} if suggestion else None,
        }

"""The failures that occurred in a hunt, and their classification."""

from collections import Counter
from dataclasses import dataclass

from repro.analysis.signature import SignatureKind, get_signature_kind
from repro.analysis.statistics import compute_fisher_greater
from repro.frameworks.base import Framework
from repro.hunt.confirmation import Confirmation
from repro.hunt.failure_matcher import FailureMatcher
from repro.hunt.induced_failures import is_failure_induced
from repro.hunt.trial_runner import TrialResult
from repro.model.records import Attempt

# A trial is a candidate only if its rate exceeds a failing baseline's at this significance level.
_CANDIDATE_ALPHA = 0.01
_MAX_INVESTIGATIONS_PER_SIGNATURE = 3


@dataclass(frozen=True)
class CandidateFailure:
    """A failure in a trial, whose cause is not confirmed."""

    result: TrialResult
    signature: str
    attempt: Attempt

    @property
    def is_import_failure(self) -> bool:
        """Whether a condition caused an import error, which fails every test in the file, so other candidates have priority."""
        return bool(self.result.trial.conditions) and SignatureKind.IMPORT in get_signature_kind(
            self.signature
        )


class Findings:
    """Classifies the failures of a hunt's trials. With a `matcher`, only matching failures are candidates."""

    def __init__(self, framework: Framework, matcher: FailureMatcher | None) -> None:
        self._framework, self._matcher = framework, matcher
        self.confirmation: Confirmation | None = None
        # The elapsed time when the last cause had been shrunk, before its confirmation.
        self.search_seconds: float | None = None
        # The measured rows in which the baseline fails, by leg and signature.
        self.failing_baselines: dict[tuple[str, str], TrialResult] = {}
        self.unconfirmed_failures: list[CandidateFailure] = []
        # Additional lines for the conclusion's `tried` list.
        self.notes: list[str] = []
        # Maps each signature that no trial induced to whether the failure matches `--like`.
        self._is_match_by_signature: dict[str, bool] = {}
        # The signatures that were caused by repro's execution mode or by a neutral condition.
        self._excluded_signatures: set[str] = set()
        self._investigation_counts: Counter[str] = Counter()

    @property
    def signatures(self) -> list[str]:
        """The failure signatures that are neither induced nor excluded."""
        return [
            signature
            for signature in self._is_match_by_signature
            if signature not in self._excluded_signatures
        ]

    @property
    def unmatched_signatures(self) -> list[str]:
        """The `signatures` that do not match `--like`."""
        return [signature for signature in self.signatures if not self._is_match_by_signature[signature]]

    def list_failures(self, result: TrialResult) -> list[CandidateFailure]:
        """Record the non-induced failures in `result`, and return the failures that match `--like`."""
        failures, is_match_by_signature = [], self._is_match_by_signature
        for signature, attempt in result.counts.examples.items():
            if is_failure_induced(result.trial, self._framework, signature, attempt):
                continue
            if not is_match_by_signature.get(signature):
                is_match_by_signature[signature] = self._matcher is None or self._matcher.matches_failure(
                    signature, attempt
                )
            if is_match_by_signature[signature] and signature not in self._excluded_signatures:
                failures.append(CandidateFailure(result, signature, attempt))
        return failures

    def find_candidate(self, result: TrialResult) -> CandidateFailure | None:
        """Return the failure in `result` to investigate next, or None."""
        candidates = filter(self._should_investigate, self.list_failures(result))
        return min(candidates, key=lambda candidate: candidate.is_import_failure, default=None)

    def _should_investigate(self, candidate: CandidateFailure) -> bool:
        result, signature = candidate.result, candidate.signature
        if self._investigation_counts[signature] >= _MAX_INVESTIGATIONS_PER_SIGNATURE:
            return False
        if (baseline := self.failing_baselines.get((str(result.trial.base_leg), signature))) is None:
            return True
        samples = (*result.get_sample(signature), *baseline.get_sample(signature))
        return result.trial.size > 0 and compute_fisher_greater(*samples) <= _CANDIDATE_ALPHA

    def record_investigation(self, candidate: CandidateFailure) -> None:
        """Record that `candidate` is being investigated."""
        self._investigation_counts[candidate.signature] += 1
        self.unconfirmed_failures.append(candidate)

    def exclude_signature(self, signature: str, note: str) -> None:
        """Stop counting `signature` as the test's failure, for the reason in `note`."""
        self.unconfirmed_failures = [
            candidate for candidate in self.unconfirmed_failures if candidate.signature != signature
        ]
        self._excluded_signatures.add(signature)
        self.notes.append(note)

"""The state of a hunt, from which strategies generate their trials."""

import functools
import secrets
from collections.abc import Sequence

from repro.backends import get_backend_capabilities
from repro.hunt.coverage import TrialCoverage
from repro.hunt.findings import Findings
from repro.hunt.trial import PlannedTrial, Trial
from repro.hunt.trial_runner import TrialRunner
from repro.hunt.versions import VersionSource
from repro.model.conditions import Conditions
from repro.model.config import Leg


class HuntState:
    """The state of a hunt for `runner.test` on `legs`. `good_versions` and `bad_versions` are `--good` and `--bad`."""

    def __init__(
        self,
        runner: TrialRunner,
        findings: Findings,
        legs: Sequence[Leg],
        good_versions: VersionSource | None,
        bad_versions: VersionSource | None,
    ) -> None:
        self.runner, self.findings, self.legs, self.good_versions, self.bad_versions = (
            runner,
            findings,
            legs,
            good_versions,
            bad_versions,
        )
        self.coverage = TrialCoverage(runner.results)
        # Lines for the conclusion: each incomplete trial, with the reason.
        self.incomplete_trials: list[str] = []
        # The number of completed iterations of the repeated phase, and the seed for that phase's random choices.
        self.repetition_count = 0
        self.random_seed = secrets.randbits(32)
        # After the hunt has ended, trials are generated only to be reported, and no tests are collected.
        self.has_ended = False
        # Collection may depend on the platform, and running an unintended test is harmful only in the checkout.
        checkout_legs = [leg for leg in legs if get_backend_capabilities(leg.platform).runs_in_checkout]
        self.collection_leg, self.uses_checkout = (*checkout_legs, *legs)[0], bool(checkout_legs)
        # The selectors that contain the test, from the test's file to the whole suite.
        environment = runner.environments.get_environment(self.collection_leg)
        self.parent_selectors = runner.framework.get_parent_selectors(runner.test, environment)
        # Maps each uncollected parent selector to whether its collection has failed.
        self.uncollected_selectors = dict.fromkeys(self.parent_selectors, False)

    def collect_tests(self, selector: str, budget_fraction: float) -> list[str]:
        """Return the tests of a parent selector in suite order, including the hunted test; empty on failure."""
        if self.has_ended:
            return []
        runner = self.runner
        tests = runner.collect_neighbors(
            selector, self.collection_leg, runner.budget.total_seconds * budget_fraction
        )
        self.uncollected_selectors[selector] = True
        if tests is not None:
            del self.uncollected_selectors[selector]
        # The cases of a parametrized test are part of that test, and not its neighbors.
        function_ids = {test: runner.framework.parse_test_id(test).function_id for test in tests or ()}
        return list(
            dict.fromkeys(
                runner.test if function_id == runner.test else test
                for test, function_id in function_ids.items()
            )
        )

    @functools.cached_property
    def file_tests(self) -> list[str]:
        """The tests of the innermost parent selector, which are collected on first use."""
        return self.collect_tests(self.parent_selectors[0], 0.5) if self.parent_selectors else []

    @property
    def file_neighbors(self) -> list[str]:
        """`file_tests` without the hunted test."""
        return [test for test in self.file_tests if test != self.runner.test]

    def plan_baseline(self, attempt_count: int) -> list[PlannedTrial]:
        """Return a baseline trial with `attempt_count` for each leg."""
        return [PlannedTrial(Trial(leg), attempt_count) for leg in self.legs]

    def plan_trials(
        self,
        attempt_count: int,
        conditions: Conditions | None = None,
        preceding_tests: Sequence[str] = (),
        concurrent_tests: Sequence[str] = (),
        collected_paths: Sequence[str] = (),
    ) -> list[PlannedTrial]:
        """Return a trial for each leg, omitting empty trials. A leg's conditions take precedence over `conditions`."""
        condition_pairs = tuple((conditions or {}).items())
        trials = (
            Trial(
                leg, condition_pairs, tuple(preceding_tests), tuple(concurrent_tests), tuple(collected_paths)
            ).remove_conditions(*leg.conditions)
            for leg in self.legs
        )
        return [PlannedTrial(trial, attempt_count) for trial in trials if trial.size]

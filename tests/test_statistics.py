import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from repro.analysis.statistics import (
    compute_fisher_greater,
    compute_upper_bound,
    compute_wilson_interval,
    is_clustered_by_start,
)
from repro.text import format_percent

SAMPLE_COUNTS = st.integers(1, 3000).flatmap(
    lambda attempt_count: st.tuples(st.integers(0, attempt_count), st.just(attempt_count))
)


@given(SAMPLE_COUNTS)
def test_wilson_agrees_with_scipy(sample):
    assert compute_wilson_interval(*sample) == pytest.approx(
        tuple(stats.binomtest(*sample).proportion_ci(method="wilson")), abs=1e-12
    )


@given(st.integers(1, 10**6))
def test_upper_bound_without_failures_is_exact(attempt_count):
    assert stats.binom.pmf(0, attempt_count, compute_upper_bound(attempt_count)) == pytest.approx(0.05)


@given(SAMPLE_COUNTS, SAMPLE_COUNTS)
def test_fisher_agrees_with_scipy(first_sample, second_sample):
    table = [
        [failure_count, attempt_count - failure_count]
        for failure_count, attempt_count in (first_sample, second_sample)
    ]
    assert compute_fisher_greater(*first_sample, *second_sample) == pytest.approx(
        stats.fisher_exact(table, "greater").pvalue, abs=1e-9
    )


def test_clustering_test_has_few_false_positives():
    generator = random.Random(1)
    false_positive_count = 0
    for _ in range(200):
        counts_per_start = [(sum(generator.random() < 0.25 for _ in range(10)), 10) for _ in range(20)]
        false_positive_count += any(
            is_clustered_by_start(counts_per_start[:start_count]) for start_count in range(2, 21)
        )
    assert false_positive_count <= 10


def test_clustering_test_detects_correlated_starts():
    assert is_clustered_by_start([(5, 5), (0, 5), (0, 5), (0, 5)])


@pytest.mark.parametrize(
    ("rate", "expected_text"), [(0, "0%"), (1e-5, "0.001%"), (0.2, "20%"), (0.99999, ">99.9%"), (1, "100%")]
)
def test_format_percent_never_rounds_to_zero_or_hundred(rate, expected_text):
    assert format_percent(rate) == expected_text

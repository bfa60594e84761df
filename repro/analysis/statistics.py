"""Confidence intervals and hypothesis tests for failure counts. docs/statistics.md gives their assumptions."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

_Z_95 = 1.959963984540054


def compute_wilson_interval(failure_count: int, attempt_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of the failure rate."""
    rate, z_squared_over_n = failure_count / attempt_count, _Z_95**2 / attempt_count
    center = (rate + z_squared_over_n / 2) / (1 + z_squared_over_n)
    half_width = math.sqrt(z_squared_over_n * (rate * (1 - rate) + z_squared_over_n / 4)) / (
        1 + z_squared_over_n
    )
    return (center - half_width if failure_count else 0.0), (
        center + half_width if failure_count < attempt_count else 1.0
    )


def compute_upper_bound(pass_count: int) -> float:
    """Return the one-sided 95% upper bound of the failure rate after `pass_count` passes and no failure."""
    return -math.expm1(math.log(0.05) / pass_count)


def compute_rate_interval(failure_count: int, attempt_count: int) -> tuple[float, float]:
    """Return the Wilson interval, or the one-sided interval if there is no failure."""
    return (
        compute_wilson_interval(failure_count, attempt_count)
        if failure_count
        else (0.0, compute_upper_bound(attempt_count))
    )


def _compute_log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _create_hypergeometric_pmf(
    total_failure_count: int, first_attempt_count: int, second_attempt_count: int
) -> Callable[[int], float]:
    """Return the probability function of the first sample's failure count, given `total_failure_count`."""
    log_table_count = _compute_log_binomial(first_attempt_count + second_attempt_count, total_failure_count)
    return lambda first_failure_count: math.exp(
        _compute_log_binomial(first_attempt_count, first_failure_count)
        + _compute_log_binomial(second_attempt_count, total_failure_count - first_failure_count)
        - log_table_count
    )


def compute_fisher_greater(
    first_failure_count: int, first_attempt_count: int, second_failure_count: int, second_attempt_count: int
) -> float:
    """Return the one-sided p-value of Fisher's exact test that the first rate is higher."""
    total_failure_count = first_failure_count + second_failure_count
    compute_probability = _create_hypergeometric_pmf(
        total_failure_count, first_attempt_count, second_attempt_count
    )
    return min(
        1.0,
        math.fsum(
            map(
                compute_probability,
                range(first_failure_count, min(total_failure_count, first_attempt_count) + 1),
            )
        ),
    )


def compute_fisher_two_sided(
    first_failure_count: int, first_attempt_count: int, second_failure_count: int, second_attempt_count: int
) -> float:
    """Return the two-sided p-value of Fisher's exact test, summed over tables no more probable than observed."""
    total_failure_count = first_failure_count + second_failure_count
    compute_probability = _create_hypergeometric_pmf(
        total_failure_count, first_attempt_count, second_attempt_count
    )
    # Equal probabilities can differ in their last digits.
    observed_probability = compute_probability(first_failure_count) * (1 + 1e-7)
    probabilities = map(
        compute_probability,
        range(
            max(0, total_failure_count - second_attempt_count),
            min(total_failure_count, first_attempt_count) + 1,
        ),
    )
    return min(
        1.0, math.fsum(probability for probability in probabilities if probability <= observed_probability)
    )


def compute_difference_interval(
    first_failure_count: int, first_attempt_count: int, second_failure_count: int, second_attempt_count: int
) -> tuple[float, float]:
    """Return Newcombe's 95% interval for the second failure rate minus the first failure rate."""
    first_rate, second_rate = (
        first_failure_count / first_attempt_count,
        second_failure_count / second_attempt_count,
    )
    (first_lower_bound, first_upper_bound), (second_lower_bound, second_upper_bound) = (
        compute_wilson_interval(first_failure_count, first_attempt_count),
        compute_wilson_interval(second_failure_count, second_attempt_count),
    )
    return (
        second_rate
        - first_rate
        - math.hypot(second_rate - second_lower_bound, first_upper_bound - first_rate),
        second_rate
        - first_rate
        + math.hypot(second_upper_bound - second_rate, first_rate - first_lower_bound),
    )


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    adjusted_p_values, max_p_value = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted_p_values[index] = max_p_value = max(
            max_p_value, min(1.0, p_values[index] * (len(p_values) - rank))
        )
    return adjusted_p_values


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


# Beta priors for the rate of one process start: several means, each with weak to nearly total correlation.
_CLUSTERED_MODELS = [
    (mean * size, (1 - mean) * size)
    for mean in (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
    for size in (20, 2, 0.05)
]
_MIN_CLUSTER_E_VALUE = 20


def is_clustered_by_start(counts_by_start: Iterable[tuple[int, int]]) -> bool:
    """Return whether the (failure_count, attempt_count) pairs in `counts_by_start` have different rates.

    The ratio of a fixed mixture's likelihood to that of the best single rate is an e-value, which may be
    tested after every start.
    """
    start_counts = Counter(counts_by_start)
    failure_count = sum(k * start_count for (k, _), start_count in start_counts.items())
    attempt_count = sum(n * start_count for (_, n), start_count in start_counts.items())
    if failure_count in (0, attempt_count):
        return False
    rate = failure_count / attempt_count
    single_rate_log_likelihood = failure_count * math.log(rate) + (
        attempt_count - failure_count
    ) * math.log1p(-rate)
    log_ratios = (
        sum(
            start_count * (_compute_log_beta(alpha + k, beta + n - k) - _compute_log_beta(alpha, beta))
            for (k, n), start_count in start_counts.items()
        )
        - single_rate_log_likelihood
        for alpha, beta in _CLUSTERED_MODELS
    )
    return (
        sum(math.exp(min(log_ratio, 50)) for log_ratio in log_ratios) / len(_CLUSTERED_MODELS)
        >= _MIN_CLUSTER_E_VALUE
    )

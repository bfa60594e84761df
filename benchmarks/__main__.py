"""python -m benchmarks [NAME...]"""

import sys

from benchmarks import builds, checkouts, fidelity, hunts, large_suites, nightly, parsers, reruns

BENCHMARKS = {
    "start": reruns.measure_startup,
    "default": reruns.measure_default_mode,
    "fork": reruns.measure_fork_mode,
    "fork-extremes": reruns.measure_fork_extremes,
    "matrix": large_suites.measure_matrix,
    "gtest": reruns.measure_gtest,
    "dotnet": reruns.measure_dotnet,
    "arm": reruns.measure_emulated_arm,
    "build": builds.measure_build_from_base_image,
    "bootstrap": builds.measure_build_with_base_image,
    "scale": reruns.measure_scaling,
    "checkouts": checkouts.measure_checkouts,
    "coverage": fidelity.measure_interval_coverage,
    "report": parsers.measure_report,
    "triage": parsers.measure_triage,
    "history": nightly.measure_history,
    "cluster": nightly.measure_cluster,
    "hunt": hunts.measure_hunts,
    "examples": hunts.measure_example_hunts,
    "healthy": hunts.measure_false_causes,
}
if unknown_names := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"unknown benchmark {unknown_names.pop()!r}; choose from {', '.join(BENCHMARKS)}")
# "hunt" includes "examples".
for name in sys.argv[1:] or [name for name in BENCHMARKS if name != "examples"]:
    BENCHMARKS[name]()

"""Checks that the default mode's interval contains the failure rate of fresh processes."""

from benchmarks.harness import (
    CPU_COUNT,
    REPOSITORY_ROOT,
    REPRO,
    TemporaryProject,
    create_environment,
    time_command,
)

RUN_COUNT = 10
ATTEMPT_COUNT = 200
# Each of these tests fails with a probability of about 1/4 in a fresh process.
FLAKY_TESTS = {
    "random": "import random\ndef test_a(): assert random.random() >= 0.25",
    "NumPy": "import numpy.random\ndef test_a(): assert numpy.random.rand() >= 0.25",
    "set order": "def test_a(): assert next(iter({'north', 'east', 'south', 'west'})) != 'north'",
    "random at import": "import random\nVALUE = random.random()\ndef test_a(): assert VALUE >= 0.25",
}
PYTEST_ATTEMPT_COUNT, PLAIN_PYTHON_ATTEMPT_COUNT = 600, 3000


def measure_interval_coverage():
    """Print how often the reported interval contains each test's true rate."""
    python = create_environment("pytest", "numpy")
    race_source = (REPOSITORY_ROOT / "examples/thread_race/test_downloads.py").read_text()
    for name, source in {**FLAKY_TESTS, "thread race": race_source}.items():
        with TemporaryProject(test_a_py=source) as directory:
            true_rate = _get_true_rate(name, python, directory)
            argv = [REPRO, "test_a.py", "--python", python, "-n", ATTEMPT_COUNT, "--json", "-"]
            intervals = [
                time_command(argv, directory, (0, 1)).data["rows"][0]["interval"] for _ in range(RUN_COUNT)
            ]
        containing_count = sum(
            lower_bound <= true_rate <= upper_bound for lower_bound, upper_bound in intervals
        )
        max_width = max(upper_bound - lower_bound for lower_bound, upper_bound in intervals)
        print(
            f"{name:18} rate {true_rate:.3f}: inside the interval in {containing_count}/{RUN_COUNT} runs, maximum width {max_width:.3f}",
            flush=True,
        )


def _get_true_rate(name, python, directory):
    """Return the failure rate of the test `name`, which is known by construction or measured without repro."""
    if name == "set order":
        # Sampling error in this rate would lower the measured coverage, so use many fast processes without pytest.
        loop_command = f"seq {PLAIN_PYTHON_ATTEMPT_COUNT} | xargs -P {CPU_COUNT} -I % {python} -S -c 'import test_a; test_a.test_a()' 2>&1"
        return (
            time_command(loop_command, directory, None).output.count("AssertionError")
            / PLAIN_PYTHON_ATTEMPT_COUNT
        )
    if name in FLAKY_TESTS:
        return 0.25
    loop_command = f"seq {PYTEST_ATTEMPT_COUNT} | xargs -P {CPU_COUNT} -I N {python} -m pytest -q -p no:cacheprovider test_a.py"
    return time_command(loop_command, directory, None).output.count("1 failed") / PYTEST_ATTEMPT_COUNT

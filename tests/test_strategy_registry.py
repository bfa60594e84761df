"""One module can add a hunt strategy, which the real command then uses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from repro.hunt.strategies import Phase, Strategy, register_strategy

LAUNCHER = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent / "plugins")!r})
import toy_strategy
from repro.cli import main
sys.exit(main(sys.argv[1:]))
"""


def run_hunt_with_plugin(project, command, budget):
    argv = [sys.executable, "-P", "-c", LAUNCHER, "hunt", "--command", command, "--budget", budget]
    process = subprocess.run(
        [*argv, "--json", "-"], cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert process.stdout, process.stderr
    return process, json.loads(process.stdout)


@pytest.mark.needs("linux")
def test_registered_strategy_runs_at_its_position_and_its_trial_is_shrunk_and_confirmed(project):
    process, output = run_hunt_with_plugin(project, 'test "$FEATURE_B" != on', "400")
    assert (process.returncode, output["cause"]["conditions"]) == (1, {"env.FEATURE_B": "on"})
    titles = [line for line in process.stderr.splitlines() if line.startswith("trying ")]
    assert titles == ["trying the test alone", "trying feature flags"]


@pytest.mark.needs("linux")
def test_trials_of_a_registered_strategy_are_listed_if_they_do_not_run(project):
    _, output = run_hunt_with_plugin(project, "exit 1", "400")
    assert "env.FEATURE_A=on; env.FEATURE_B=on" in output["untried"][0]


@pytest.mark.parametrize(
    ("name", "successor_name", "expected_error"),
    [("baseline", None, "'baseline' is already registered"), ("new", "missing", "'missing' is not a hunt")],
)
def test_invalid_registration_is_rejected(name, successor_name, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        register_strategy(Strategy(name, Phase.INITIAL, 0.1, lambda _: ()), successor_name)

"""A hunt strategy that enables feature flags. Importing this module registers it."""

from repro.hunt.strategies import Phase, Strategy, TrialGroup, register_strategy


def generate_flag_trials(state):
    yield TrialGroup("feature flags", state.plan_trials(2, {"env.FEATURE_A": "on", "env.FEATURE_B": "on"}))


register_strategy(
    Strategy("feature-flags", Phase.INITIAL, 0.2, generate_flag_trials), successor_name="conditions"
)

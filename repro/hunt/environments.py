"""The environments of a hunt: one for each set of conditions, prepared on first use."""

from collections.abc import Iterable, Sequence

from repro.engine.local_environment import LocalEnvironment, prepare_environments
from repro.engine.session import RunSession
from repro.engine.threads import run_concurrently
from repro.errors import ReproError
from repro.model.config import Leg

# An active environment may hold one loaded test process per CPU.
_MAX_UNUSED_ACTIVE_ENVIRONMENTS = 3


class TrialEnvironments:
    """Caches environments by leg. `base_environments` are the environments of the user's legs, after test collection."""

    def __init__(self, session: RunSession, base_environments: Sequence[LocalEnvironment]) -> None:
        self._session, self._template = session, base_environments[0]
        self._results_by_leg: dict[str, LocalEnvironment | ReproError] = {
            str(environment.leg): environment for environment in base_environments if environment.fingerprint
        }
        self._active_environments: list[LocalEnvironment] = []

    def create_environment(self, leg: Leg, is_quiet: bool = False) -> LocalEnvironment:
        """Return a new, unprepared and uncached environment for `leg`."""
        session = self._session
        environment = session.create_local_environment(
            session.config, leg, is_isolated=True, is_quiet=is_quiet
        )
        environment.copy_collection_state(self._template)
        environment.printed_descriptions = self._template.printed_descriptions
        return environment

    def prepare_legs(self, legs: Iterable[Leg]) -> None:
        """Prepare the missing environments of `legs` concurrently, and cache each environment or preparation error."""
        missing_legs = {str(leg): leg for leg in legs if str(leg) not in self._results_by_leg}
        environments = [self.create_environment(leg) for leg in missing_legs.values()]
        errors = prepare_environments(environments)
        run_concurrently(environment.close for environment in errors)
        for environment in environments:
            self._results_by_leg[str(environment.leg)] = errors.get(environment, environment)

    def get_environment(self, leg: Leg) -> LocalEnvironment:
        """Return the prepared environment of `leg`, or raise the cached preparation error."""
        self.prepare_legs([leg])
        if isinstance(result := self._results_by_leg[str(leg)], ReproError):
            raise result
        return result

    def activate_legs(self, legs: Iterable[Leg], keeps_fork_servers: bool) -> None:
        """Stop the workers of environments not in `legs`. `keeps_fork_servers` exempts the most recently used environments."""
        environments = list(dict.fromkeys(map(self.get_environment, legs)))
        unused_environments = [
            environment for environment in self._active_environments if environment not in environments
        ]
        retained_environments = (
            unused_environments[-_MAX_UNUSED_ACTIVE_ENVIRONMENTS:] if keeps_fork_servers else []
        )
        run_concurrently(
            environment.pool.stop_workers
            for environment in unused_environments
            if environment not in retained_environments
        )
        for environment in () if keeps_fork_servers else environments:
            environment.stop_fork_servers()
        self._active_environments = [*retained_environments, *environments]

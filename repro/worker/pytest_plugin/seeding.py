"""Seeds the global random generators, so that each attempt has a different seed that can be replayed.

A generator that the project seeded during import keeps the project's state.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Literal

# Both generators are Mersenne Twisters, whose state is a block of 624 words and an index into it.
_BLOCK_WORDS = 624
_MAX_SEARCHED_BLOCKS = 200


class _PythonGenerator:
    """The global generator of the `random` module."""

    name = "random"

    def set_seed(self, seed: int) -> None:
        random.seed(seed)

    def get_state(self) -> tuple[object, int]:
        state_words = random.getstate()[1]
        return state_words[:-1], state_words[-1]

    def originates_from_seed(self, seed: int) -> bool:
        state_block, reference_generator = self.get_state()[0], random.Random(seed)
        for _ in range(_MAX_SEARCHED_BLOCKS):
            if reference_generator.getstate()[1][:-1] == state_block:
                return True
            reference_generator.getrandbits(32 * _BLOCK_WORDS)
        return False


class _NumpyGenerator:
    """The global generator of `numpy.random`."""

    name = "numpy.random"

    def __init__(self, module: Any) -> None:
        self._module = module

    def set_seed(self, seed: int) -> None:
        self._module.seed(seed)

    def get_state(self) -> tuple[object, int]:
        state = self._module.get_state(legacy=False)["state"]
        # A project may install another generator type, which has no state block.
        return (state["key"].tobytes(), state["pos"]) if "pos" in state else (repr(state), 0)

    def originates_from_seed(self, seed: int) -> bool:
        state_block, reference_generator = self.get_state()[0], self._module.RandomState(seed)
        for _ in range(_MAX_SEARCHED_BLOCKS):
            if reference_generator.get_state()[1].tobytes() == state_block:
                return True
            reference_generator.bytes(4 * _BLOCK_WORDS)
        return False


class SeedManager:
    """Seeds the generators for import and for each attempt, and reports which generators were used."""

    def __init__(self, import_seed: int) -> None:
        self._seed = import_seed
        self._generators: list[_PythonGenerator | _NumpyGenerator] = []
        self._states: dict[str, tuple[object, int]] = {}
        self._pinned_names: list[str] = []
        self._python_state: tuple[Any, ...] = ()
        self.hypothesis_seed_status: Literal["pinned", "seeded"] | None = None
        # pytest's options, if repro chooses the seed of pytest-randomly.
        self._randomly_options: Any = None
        self._add_generator(_PythonGenerator())
        _call_after_import("numpy.random", lambda module: self._add_generator(_NumpyGenerator(module)))

    def _add_generator(self, generator: _PythonGenerator | _NumpyGenerator) -> None:
        self._generators.append(generator)
        generator.set_seed(self._seed)
        self._states[generator.name] = generator.get_state()

    def seed_plugins(self, options: Any) -> None:
        """Give pytest-randomly a recorded seed instead of a random seed, unless the project sets one."""
        if getattr(options, "randomly_seed", None) == "default":
            self._randomly_options, options.randomly_seed = options, self._seed

    def was_used_at_import(self) -> bool:
        """Return whether importing the tests may have used a generator."""
        # pytest-randomly reseeds the generators after collection, so earlier use cannot be detected.
        return self._randomly_options is not None or bool(self.get_used_generators())

    def finish_imports(self) -> list[str]:
        """Record the generators' state after import, and return the names of the generators that the project seeded."""
        self._pinned_names = [
            generator.name for generator in self._generators if not generator.originates_from_seed(self._seed)
        ]
        self._python_state = random.getstate()
        return self._pinned_names

    def seed_attempt(self, seed: int) -> None:
        """Seed every generator that the project did not seed, and Hypothesis, with `seed`."""
        self._seed = seed
        if self._randomly_options is not None:
            self._randomly_options.randomly_seed = seed
        # Python reseeds `random` in a forked child.
        random.setstate(self._python_state)
        for generator in self._generators:
            if generator.name not in self._pinned_names:
                generator.set_seed(seed)
            self._states[generator.name] = generator.get_state()
        _call_after_import("hypothesis.core", self._seed_hypothesis)

    def _seed_hypothesis(self, core_module: Any) -> None:
        # `core_module` is internal to Hypothesis. If a release changes its API, the test must still run, unseeded.
        if getattr(core_module, "global_force_seed", None) is not None:
            self.hypothesis_seed_status = "pinned"
            return
        seed_generator, original_function = (
            random.Random(self._seed),
            getattr(core_module, "get_random_for_wrapped_test", None),
        )
        if original_function is None:
            return

        def create_seeded_random(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(AttributeError, IndexError):
                is_derandomized = args[1]._hypothesis_internal_use_settings.derandomize
                has_seed = args[1]._hypothesis_internal_use_seed is not None
                self.hypothesis_seed_status = "pinned" if is_derandomized or has_seed else "seeded"
                # --hypothesis-seed sets the same variable. A seed also disables the database, which would
                # replay one failure in every attempt. Hypothesis warns if a derandomized test is given a seed.
                core_module.global_force_seed = None if is_derandomized else seed_generator.getrandbits(64)
            return original_function(*args, **kwargs)

        core_module.get_random_for_wrapped_test = create_seeded_random

    def get_used_generators(self) -> dict[str, str]:
        """Return a digest of the state of each generator that was used since it was seeded."""
        states = {generator.name: generator.get_state() for generator in self._generators}
        return {
            name: hashlib.sha256(repr(state).encode()).hexdigest()[:12]
            for name, state in states.items()
            if state != self._states[name]
        }


class _ImportWatcher:
    """Calls `callback` after the project imports the module `name`. An eager import would change sys.modules."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._module_name = name
        self._callback = callback

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._module_name:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)


def _call_after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, callback))

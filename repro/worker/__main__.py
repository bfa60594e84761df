"""Starts a worker if the argument is a name, or a pytest fork server if the arguments are `pytest ARGS`."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    worker_directory = os.path.dirname(os.path.abspath(__file__))
    if os.path.realpath(sys.path[0]) == os.path.realpath(worker_directory):
        # `python -m pytest` puts the working directory first on the import path.
        sys.path[0] = os.getcwd()
    package = sys.modules["_repro_worker"] = types.ModuleType("_repro_worker")
    package.__path__ = [worker_directory]
    module_name = "pytest_plugin.launch" if sys.argv[1:2] == ["pytest"] else "main"
    sys.exit(importlib.import_module(f"_repro_worker.{module_name}").main())

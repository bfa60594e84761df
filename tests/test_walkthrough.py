"""The commands of docs/walkthrough.md print the output that it shows."""

import re
import subprocess
import sys
from pathlib import Path

from harness import REPOSITORY_ROOT


def test_walkthrough_commands_print_the_documented_output(project):
    project.copy_directory(REPOSITORY_ROOT / "examples/stale_rates")
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    steps = re.findall(
        r"(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?",
        (REPOSITORY_ROOT / "docs/walkthrough.md").read_text(),
    )
    exit_codes = []
    for command, expected_output in steps:
        completed_process = subprocess.run(
            command, shell=True, cwd=project.root, env=project.env, capture_output=True, text=True
        )
        assert " ".join(expected_output.split()) in " ".join(completed_process.stdout.split()), (
            completed_process.stdout + completed_process.stderr
        )
        exit_codes.append(completed_process.returncode)
    assert exit_codes == [1, 1, 0, 1, 1, 0]

"""The scripts in bench/ take too long to run here, but a rename must not leave them broken."""

import ast
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "bench").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_a_script_imports_from_rainbowx_exists(script):
    """Only those imports are run, so the libraries that a script compares with are not needed."""
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "rainbowx":
            exec(ast.unparse(node), {})

import os
import subprocess
import sys

import pytest


def run_with_path(path, code):
    """The path is fixed at import, so each choice needs a process."""
    env = os.environ | {"RAINBOWX_VECTOR_PATH": path}
    return subprocess.run(
        [sys.executable, "-P", "-c", code], env=env, capture_output=True, text=True
    )


def test_the_portable_path_can_be_chosen():
    code = "from rainbowx import frames; print(frames.vector_path())"
    assert run_with_path("portable", code).stdout == "portable\n"
    assert run_with_path("", code).stdout in ("avx2\n", "portable\n")


@pytest.mark.parametrize("module", ["_core", "_kernels"])
def test_an_unknown_path_is_refused_at_import(module):
    result = run_with_path("sse", f"import rainbowx.{module}")
    assert "ImportError: RAINBOWX_VECTOR_PATH is 'sse'; expected " in result.stderr

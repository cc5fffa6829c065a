"""A few cases of each fuzzer. CONTRIBUTING.md says how to run them for longer."""

from collections import Counter

import pytest

from tests.fuzz import TARGETS, attempt


@pytest.mark.parametrize(("name", "cases"), [("settings", 150), ("checkpoints", 25)])
def test_each_input_works_or_is_refused(name, cases, tmp_path):
    target = TARGETS[name](tmp_path)
    outcomes = Counter(attempt(target, number) for number in range(cases))
    assert outcomes["worked"] and outcomes["refused"]

"""The fuzzer's seeds, and the inputs on which it once found a fault."""

import pytest

from tests.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds(name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].run(seed)

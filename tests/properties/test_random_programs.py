"""For more seeds, run `python -m tools.fuzz_optimiser`."""

import pytest

from tests.support.agreement import FORMATS, Case
from tests.support.random_programs import TANGLES


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("source_format", FORMATS)
def test_every_translation_agrees_with_the_interpreter(source_format, seed, tmp_path):
    # The formats take different seeds, as one seed makes much the same program in both.
    case = Case(2 * seed + FORMATS.index(source_format), source_format, tmp_path)
    for index, options in enumerate(case.settings):
        case.check(options, names=index == seed % len(case.settings))


@pytest.mark.parametrize("seed", range(24))
def test_graphs_that_reuse_their_operands(seed, tmp_path):
    case = Case(seed, FORMATS[seed % 2], tmp_path, TANGLES)
    case.check({"target": "cpu"})


def test_a_division_by_a_computed_zero_has_no_expected_sign(tmp_path):
    def divide_by_zero(s, x):
        s.noise = 0
        return s.binary("div", 1, s.binary("sub", x, x))

    assert Case(0, "mil", tmp_path, [divide_by_zero]).runs == []

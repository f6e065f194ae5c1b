"""For more seeds, run `python -m tools.fuzz_dynamic_shapes`."""

import pytest

from tests.support.agreement import FORMATS
from tests.support.dynamic_programs import KINDS, DynamicCase


@pytest.mark.parametrize("kind", KINDS)
def test_a_dynamic_program_is_right_or_refused(kind, tmp_path):
    refused = []
    for seed in range(1, 11):
        case = DynamicCase(seed, FORMATS[seed % 2], kind, tmp_path)
        case.check()
        refused.append(case.refusal is not None)
    assert not all(refused)
    assert any(refused) == (kind != "row"), "the near misses are gone"

from itertools import islice

import pytest

from tools.fuzz_mil import targets
from tools.fuzzing import Target, fault, mutants

PROGRAMS = ["text", "protobuf", "blobs", "untyped-blobs", "metadata", "manifest"]
NETWORKS = ["network", "espresso", "espresso-shapes", "espresso-weights", "espresso-header"]


@pytest.mark.parametrize("reader", [*PROGRAMS, *NETWORKS, "classical", "csv"])
def test_only_our_errors_escape(tmp_path, reader):
    target = targets(tmp_path)[reader]
    faults = {fault(target, data): data for data in islice(mutants(target, seed=1), 100)}
    assert list(faults) == [None]


def test_the_fuzzer_reports_a_stray_exception():
    assert "ValueError" in fault(Target([b"1"], int), b"one")

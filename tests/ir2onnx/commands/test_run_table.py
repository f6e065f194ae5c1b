"""`run` with a table of inputs or outputs, on models that are not classical."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.front import COUNTER, invoke, saved

NONZERO = "def @main(%x: Tensor[(2), float32]) { argwhere(%x) }"
BATCHED_COUNTER = COUNTER.replace("[2]", "[1, 2]")


def run(text, rows, *flags):
    table = saved("in.csv", f"x[0],x[1]\n{rows}")
    return invoke("run", saved("m.txt", text), "--inputs", table, "-o", "out.csv", *flags)


def written():
    return np.loadtxt("out.csv", delimiter=",", skiprows=1).tolist()


@pytest.mark.parametrize("flags", [[], ["--free", "batch"]])
def test_states_go_from_row_to_row(flags):
    assert run(BATCHED_COUNTER, "1,2\n1,2\n", *flags).status == 0
    assert written() == [[2, 4], [4, 8]]


def test_rows_do_not_affect_each_other_along_an_axis_that_is_no_batch():
    text = "def @main(%x: Tensor[(?, 2), float32]) { cumsum(%x, axis=0) }"
    assert run(text, "1,2\n1,2\n", "--input-shape", "x=n,2").status == 0
    assert written() == [[1, 2], [1, 2]]


def test_results_of_several_shapes_are_refused():
    result = run(NONZERO, "1,0\n1,2\n")
    assert (result.status, "differs from run to run" in result.err) == (2, True)


def test_an_empty_output_leaves_the_header():
    assert invoke("run", saved("m.txt", NONZERO), "--input", "x=0,0", "-o", "out.csv").status == 0
    assert Path("out.csv").read_text() == "output_0\n"


def test_a_workbook_is_not_replaced_by_arrays():
    workbook = saved("Results.XLSX", "sheets")
    assert "-o Results.csv" in invoke("run", saved("m.txt", NONZERO), "-o", workbook).err
    assert workbook.read_text() == "sheets"

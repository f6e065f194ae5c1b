from tools import operator_table


def test_the_operator_table_is_current():
    stored = operator_table.PAGE.read_text(encoding="utf-8")
    assert stored == operator_table.page(), "run `python tools/operator_table.py`"

"""The types of the dictionaries that the public functions return. The manual explains each key."""

from __future__ import annotations

from typing import Any, TypedDict

Entry = dict[str, Any]


class Inspection(TypedDict):
    format: str
    function: str
    functions: list[str]
    inputs: list[Entry]
    freeable: list[Entry]
    outputs: list[Entry]
    states: list[Entry]
    labels: list[str | int]
    about: dict[str, str]
    operators: dict[str, int]
    weights: Entry
    unsupported: list[Entry]
    unchecked: list[Entry]


class ParityReport(TypedDict):
    ok: bool
    source: str
    model: str | None
    provider: str
    precision: str
    reference: str
    runs: list[Entry]
    unchecked: list[Entry]
    problems: list[str]
    divergence: Entry | None

"""What a check can say about the cause of a failure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from irsource.frontend import Site

Blame = Literal[
    "lowering", "pass", "precision", "model", "runtime", "expected", "source", "unknown"
]


@dataclass(frozen=True)
class Finding:
    """The cause of a failure, with the rewrite `rule` or the changed `weight` if there is one."""

    blame: Blame
    message: str
    site: Site | None = None
    hint: str | None = None
    rule: str | None = None
    weight: str | None = None

"""The attributes of a compiled layer. The format has no specification, so each must be known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mil2onnx.neuralnetwork.weights import External
from mil2onnx.proto.records import Record

T = TypeVar("T")
UNCONFIRMED = "is not confirmed"
# The five axes, in the order of a blob's shape. Attributes number them from the end.
AXES = ("seq", "n", "k", "h", "w")
SourceLayer = tuple[str, Record]


class Attributes:
    """A compiled layer's attributes.

    One that is never read, or has an unknown value, is a fault.
    """

    def __init__(self, values: Mapping[str, Any], weight_file: str) -> None:
        self._unread = dict(values)
        self._weight_file = weight_file
        self._faults: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def fault(self, message: str) -> None:
        self._faults.append(message)

    def faults(self) -> list[str]:
        return [*self._faults, *(f"unknown attribute `{name}`" for name in self._unread)]

    def _take(self, name: str, kinds: tuple[type, ...], default: Any) -> Any:
        value = self._unread.pop(name, default)
        if isinstance(value, kinds) and not (isinstance(value, int) and abs(value) >= 1 << 63):
            return value
        self.fault(f"`{name}` is missing" if value is None else f"`{name}` is {value!r:.40}")
        return kinds[0]()

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._take(name, (int,), default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self._take(name, (float, int), default))

    def text(self, name: str) -> str:
        return str(self._take(name, (str,), "")).encode(errors="replace").decode()

    def names(self, name: str) -> list[str]:
        return [blob for blob in self.text(name).split(",") if blob]

    def choice(self, name: str, meanings: Mapping[int, T], default: int | None = None) -> T:
        code = self.integer(name, default)
        if code not in meanings:
            self.fault(f"`{name}` {code} {UNCONFIRMED}")
        return meanings.get(code, next(iter(meanings.values())))

    def flag(self, name: str) -> bool:
        return self.choice(name, {0: False, 1: True}, 0)

    def only(self, **values: float) -> None:
        """Require each of these attributes to be absent, or to have its one confirmed value."""
        for name, value in values.items():
            if (found := self._unread.pop(name, value)) != value:
                self.fault(f"`{name}` {found!r:.40} {UNCONFIRMED}")

    def ignore(self, *names: str) -> None:
        for name in names:
            self._unread.pop(name, None)

    def lift(self, name: str) -> None:
        """Treat the members of a nested object as attributes."""
        self._unread.update(self._take(name, (dict,), {}))

    def blob(self, name: str, element: str = "fp32") -> External:
        return External(self._weight_file, self.integer(name), element)


@dataclass(frozen=True)
class Operands:
    """How many inputs and results a layer has, and the recorded shape of the first input."""

    count: int
    shape: tuple[int, ...]
    results: int


def source_layer(kind: str, /, **fields: Any) -> list[SourceLayer]:
    return [(kind, Record(kind, **fields))]

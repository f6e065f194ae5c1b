"""A table of operator functions, by source name and by the version that introduced each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar, get_type_hints

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def _with_fields(function: Function) -> Function:
    """Wrap `function` so that it takes the fields of its `attrs` as keyword arguments."""
    hints = get_type_hints(function)
    record = hints.pop("attrs")
    *own, _ = inspect.signature(function).parameters.values()
    fields = inspect.signature(record).parameters

    @wraps(function)
    def wrapper(*operands: Any, **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for name in fields if name in arguments}
        return function(*operands, **arguments, attrs=record(**given))

    wrapper.__annotations__ = hints | get_type_hints(record)
    wrapper.__signature__ = inspect.Signature([*own, *fields.values()])  # type: ignore[attr-defined]
    return wrapper


class Registry:
    def __init__(self) -> None:
        self._versions: dict[str, dict[int, Function]] = {}

    def __call__(self, *names: str, since: int = 0) -> Callable[[F], F]:
        """Register a function; it serves from version `since` until a later one takes over.

        A last parameter called `attrs` is a dataclass whose fields are the operator's attributes.
        """

        def register(function: F) -> F:
            has_record = "attrs" in inspect.get_annotations(function)
            entry = _with_fields(function) if has_record else function
            for name in names:
                versions = self._versions.setdefault(name, {})
                if since in versions:
                    raise ValueError(f"{name} is registered twice")
                versions[since] = entry
            return function

        return register

    def find(self, name: str, version: int | None = None) -> Function | None:
        """The meaning of `name` at `version`, or the newest one."""
        versions = self._versions.get(name, {})
        usable = [since for since in versions if version is None or since <= version]
        return versions[max(usable)] if usable else None

    def versions(self, name: str) -> dict[int, Function]:
        return dict(sorted(self._versions[name].items()))

    def __contains__(self, name: object) -> bool:
        return name in self._versions

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._versions))

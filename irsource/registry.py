"""A table of operator functions, by source name and by the version that introduced each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


class Registry:
    def __init__(self) -> None:
        self._versions: dict[str, dict[int, Function]] = {}

    def __call__(self, *names: str, since: int = 0) -> Callable[[F], F]:
        """Register a function; it serves from version `since` until a later one takes over."""

        def register(function: F) -> F:
            for name in names:
                versions = self._versions.setdefault(name, {})
                if since in versions:
                    raise ValueError(f"{name} is registered twice")
                versions[since] = function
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

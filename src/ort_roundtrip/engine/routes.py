"""Named ways to do one thing. The strategies draw from whatever is registered."""

from collections.abc import Callable
from typing import TypeVar

from ort_roundtrip.errors import InputError

T = TypeVar("T")


class Routes(dict[str, T]):
    def __init__(self, what: str) -> None:
        super().__init__()
        self._what = what

    def add(self, name: str) -> Callable[[T], T]:
        return lambda route: self.setdefault(name, route)

    def __missing__(self, name: str) -> T:
        raise InputError(f"There is no {self._what} {name!r}; use one of {', '.join(self)}.")

"""Lets a public function take an argument under a second name."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def also_named(name: str, other: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """The decorated function takes the keyword `other` in place of `name`."""

    def decorate(function: Callable[..., _R]) -> Callable[..., _R]:
        @functools.wraps(function)
        def renaming(*args: Any, **kwargs: Any) -> _R:
            if other in kwargs:
                if name in kwargs:
                    raise TypeError(f"{function.__name__}() got both '{name}' and '{other}'")
                kwargs[name] = kwargs.pop(other)
            return function(*args, **kwargs)

        return renaming

    return decorate

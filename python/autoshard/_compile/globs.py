"""Foresees which names the compiler will match, since it refuses a pin or tag that matches none."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\{[^{}]*\}|\\x[0-9a-fA-F]{2}|.", re.DOTALL)
_RANGE = re.compile(r"([0-9]{1,9})(?:\.\.|-)([0-9]{1,9})")


def matches(glob: str, names: Iterable[str]) -> list[str]:
    names = list(names)
    numbers = {run for name in names for run in re.findall("[0-9]+", name)}
    pattern = re.compile(_translate(glob, numbers), re.DOTALL)
    return [name for name in names if pattern.fullmatch(name)]


def list_class_names(classes: Iterable[str]) -> set[str]:
    """Returns each class alone, and after each run of the parts of its package."""
    names = set()
    for *parts, bare in (full.split(".") for full in set(classes)):
        ends = range(len(parts) + 1)
        names |= {".".join([*parts[start:stop], bare]) for start in ends for stop in ends}
    return names


def _translate(glob: str, numbers: set[str]) -> str:
    """`numbers` are the runs of digits in the names, so that a range need not be spelled out."""
    pattern = ""
    for token in _TOKEN.findall(glob):
        choices = [".*".join(map(re.escape, token.split("*")))]
        if len(token) > 1 and token[0] == "\\":
            choices.append(re.escape(chr(int(token[2:], 16))))
        elif len(token) > 1:
            for member in (member.strip(" ") for member in token[1:-1].split(",")):
                choices += [_translate(member, numbers), *_list_range(member, numbers)]
        pattern += f"(?:{'|'.join(choices)})"
    return pattern


def _list_range(member: str, numbers: set[str]) -> set[str]:
    if not (ends := _RANGE.fullmatch(member)):
        return set()
    low, high = sorted(map(int, ends.groups()))
    width = len(ends[1]) if member[0] == "0" else 1
    parts = {run[i : i + n] for run in numbers for i in range(len(run)) for n in range(1, 10)}
    return {part for part in parts if low <= int(part) <= high and part == f"{int(part):0{width}}"}

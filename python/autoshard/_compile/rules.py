"""Turns the `rules` argument of `parallelize` into a file for `autoshard-opt --rules`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._torch import CustomOpDef

# A file, the text of one, or each op's rules. An op is a name, or the op itself.
Rules = str | os.PathLike[str] | Mapping[Any, str | Iterable[str]]


def find_rule_file(rules: Rules, folder: Path) -> str:
    """Writes a file in `folder`, unless `rules` names one."""
    if isinstance(rules, Mapping):
        rules = "\n".join(["version 1", *_format_lines(rules), ""])
    if not isinstance(rules, str | os.PathLike):
        raise TypeError(f"rules must be a path or a dict, not {type(rules).__name__}")
    if not isinstance(rules, str) or "\n" not in rules:
        return os.fspath(rules)
    path = folder / "rules"
    path.write_text(rules, "utf-8")
    return str(path)


def _format_lines(rules: Mapping[Any, str | Iterable[str]]) -> Iterable[str]:
    for op, texts in rules.items():
        name = op._qualname if isinstance(op, CustomOpDef) else op
        for text in [texts] if isinstance(texts, str) else texts:
            line = f"{name} = {text}"
            if len(line.splitlines()) > 1:
                raise ValueError(f"the rule for {name!r} must be one line")
            yield line

"""Spells the `tags` of `parallelize` as the compiler's `--tag` takes them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._record.graph import Graph
from .globs import list_class_names, matches


def spell_tags(
    tags: Mapping[type | str, str | Iterable[str]], classes: Mapping[str, str]
) -> list[str]:
    """`classes` has the qualified class of each module, by its path."""
    names, spelt = list_class_names(classes.values()), []
    for target, kinds in tags.items():
        if isinstance(target, type):
            target = f"class:{target.__module__}.{target.__qualname__}"
        elif not isinstance(target, str):
            raise TypeError(f"a key of tags must be a class or a glob, not {target!r}")
        elif not target.startswith(("class:", "path:")):
            is_class = target not in classes and (target in names or target[:1].isupper())
            target = f"{'class' if is_class else 'path'}:{target}"
        spelt += [f"{kind}={target}" for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    return spelt


def group_tags(tags: Iterable[str]) -> dict[Any, list[str]]:
    """Undoes `spell_tags`."""
    kinds: dict[Any, list[str]] = {}
    for kind, _, target in (tag.partition("=") for tag in tags):
        kinds.setdefault(target.strip(), []).append(kind)
    return kinds


def leave_out_axis(tags: Iterable[str], axis: str) -> Iterator[str]:
    """For a mesh without the axis, on which the parameters are placed already."""
    for kind, _, target in (tag.partition("=") for tag in tags):
        name, _, named = kind.replace(" ", "").partition("@")
        axes = ",".join(other for other in named.split(",") if other != axis)
        if not name.lower().startswith("fully") and (axes or not named):
            yield f"{name}@{axes}={target}" if axes else f"{name}={target}"


def keep_tags_that_ran(tags: Iterable[str], graph: Graph) -> list[str]:
    """A later call need not run every module, and the compiler refuses a tag that matches none."""
    ran: dict[str, str] = {}
    for origin in {op[3]._replace(source="") for op in graph.ops}:
        ran.update(graph.list_modules(origin))
    names = {"class": list_class_names(ran.values()), "path": set(ran)}
    targets = ((tag, *tag.partition("=")[2].partition(":")[::2]) for tag in tags)
    return [tag for tag, by, glob in targets if matches(glob.strip(), names[by.strip().lower()])]

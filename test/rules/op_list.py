"""Writes the list of ops in docs/ops.md from the table: scripts/python test/rules/op_list.py"""

import itertools
import textwrap
from pathlib import Path

import checker

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
MARK = "<!-- test/rules/op_list.py writes the rest of this page. -->\n"

# The Core ATen ops that have no row.
WITHOUT_RULE = {
    "sym_is_contiguous sym_numel sym_size.int sym_storage_offset sym_stride.int": (
        "The importer puts the traced value in its place."
    ),
    "_native_batch_norm_legit atan2.out resize_": (
        "It writes, so [the importer](archives.md#writes) makes it pure or refuses it."
    ),
    "as_strided": "It depends on strides, which only [the importer](archives.md) knows.",
    "_local_scalar_dense nonzero": "Its result depends on data, so it runs replicated.",
}


def _code(names):
    return [f"`{name}`" for name in sorted(names)]


def _paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"


def update(page):
    rows = checker.list_rows()
    parts = [_paragraph(f"{sum(len(row.names) for row in rows)} overloads have a rule.")]
    for table, group in itertools.groupby(rows, lambda row: row.table):
        names = [name for row in group if not row.whole for name in row.names]
        parts += [f"### {table}\n", _paragraph(" ".join(_code(names)))]
    for title, reasons in (
        ("Never split", {" ".join(r.names): r.whole.capitalize() + "." for r in rows if r.whole}),
        ("Core ATen ops without a rule", WITHOUT_RULE),
    ):
        lines = (
            f"| {' '.join(_code(names.split()))} | {why} |\n" for names, why in reasons.items()
        )
        parts += [f"### {title}\n", "| Ops | Why |\n|---|---|\n" + "".join(lines)]
    return "\n".join([page[: page.index(MARK)] + MARK, *parts])


if __name__ == "__main__":
    PAGE.write_text(update(PAGE.read_text()))

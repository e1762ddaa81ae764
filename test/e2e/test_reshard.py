"""Every ordered pair of placements, as the compiler routes it, on real ranks."""

import itertools

import pytest
import torch

from autoshard._compile.compiler import run_compiler
from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.verify import load_program

PARTIALS = ["P(sum)", "P(avg)", "P(max)", "P(min)"]


def commute(first, second):
    kinds = {first, second}
    return len(kinds & set(PARTIALS)) < 2 or kinds == {"P(sum)", "P(avg)"}


def reshards(shape, sources, targets):
    """A function that returns each source under each target."""
    tensor = f"tensor<{shape[0]}x{shape[1]}xf32>"
    arguments = [f'%x{i}: {tensor} {{autoshard.placement = "{p}"}}' for i, p in enumerate(sources)]
    pairs = list(itertools.product(range(len(sources)), targets))
    results = [f'{tensor} {{autoshard.placement = "{target}"}}' for _, target in pairs]
    returned = ", ".join(f"%x{i}" for i, _ in pairs)
    return (
        f"func.func @main({', '.join(arguments)}) -> ({', '.join(results)}) {{\n"
        f"  return {returned} : {', '.join([tensor] * len(pairs))}\n}}\n"
    )


def disguise(part, entry, coordinate, size):
    """Turns a value into this rank's term of it, so that no rank's term is the value."""
    noise = torch.arange(part.numel()).reshape(part.shape)
    if entry in ("P(sum)", "P(avg)"):
        balance = noise * (2 * coordinate - (size - 1))
        return part / size + balance if entry == "P(sum)" else part + balance
    elsewhere = noise % size != coordinate
    return part + {"P(max)": -7, "P(min)": 7}.get(entry, 0) * elsewhere


def check(tmp_path, shape, placements):
    path = tmp_path / "pairs.mlir"
    path.write_text(reshards(shape, placements, placements))
    options = ["--mesh", "a=2,b=3", "--autoshard-partition", "--emit=python"]
    text = run_compiler(path, options)[0]

    def on_rank():
        names = load_program(text)
        mesh = names["Mesh"](names["MESH"])
        coordinates = divmod(torch.distributed.get_rank(), 3)
        whole = 6.0 * torch.arange(shape[0] * shape[1]).reshape(shape) - 50
        shards = []
        for *_, factors, placement in names["ARGUMENTS"]:
            entries = placement.split(",")
            kept = ",".join("R" if entry in PARTIALS else entry for entry in entries)
            part = mesh.shard(whole, factors, kept)
            for entry, coordinate, size in zip(entries, coordinates, (2, 3), strict=True):
                part = disguise(part, entry, coordinate, size)
            shards.append(part)
        results = names["program"](mesh, *shards)
        wrong = []
        for index, (result, row) in enumerate(zip(results, names["RESULTS"], strict=True)):
            if "P" in row[-1]:
                agrees = torch.allclose(mesh.unshard(result, *row[-2:]), whole, atol=1e-4)
            else:
                expected = mesh.shard(whole, *row[-2:])
                agrees = result.shape == expected.shape and torch.allclose(
                    result, expected, atol=1e-4
                )
            if not agrees:
                wrong.append((placements[index // len(placements)], row[-1]))
        return len(results), wrong

    assert run_on_ranks(6, on_rank, timeout_seconds=600) == [(len(placements) ** 2, [])] * 6


def test_every_pair_of_placements(tmp_path):
    pairs = itertools.product(["R", "S(0)", "S(1)", *PARTIALS], repeat=2)
    check(tmp_path, (5, 7), [f"{a},{b}" for a, b in pairs if commute(a, b)])


def test_every_pair_with_owners(tmp_path):
    pairs = itertools.product(["R", "S(1)", "P(sum)", "O(1)"], ["R", "S(1)", "O(0)", "O(2:0)"])
    check(tmp_path, (5, 7), [f"{a},{b}" for a, b in pairs])


@pytest.mark.parametrize("outer", [4, 5])
def test_every_pair_of_factor_shards(tmp_path, outer):
    entries = ["R", f"S(0:[{outer}]x6)", f"S(0:{outer}x[6])", "P(sum)"]
    placements = [f"{a},{b}" for a, b in itertools.product(entries, repeat=2)]
    check(tmp_path, (outer * 6, 2), [*placements, "S(0),S(0)", "S(1),S(0)"])

"""Random plans split each kind of op on each dimension of each of its tensors, or we say why not.

With AUTOSHARD_CORPUS set to a folder of archives, ten random plans of each of its models also run
on real ranks. That takes some minutes.
"""

import os
import re
from pathlib import Path

import pytest

from autoshard._compile.compiler import run_compiler
from autoshard._verify.verify import verify_programs

MESHES = ["x=3", "x=4", "dp=2,tp=2", "a=2,b=2,c=2"]
NAMES = [name + suffix for name in ("mlp", "gpt2", "llama") for suffix in ("", ".train")]
RANDOM_PLANS = [["--random-plan", str(seed)] for seed in range(1, 11)]
CORPUS = os.environ.get("AUTOSHARD_CORPUS")

# Each pattern matches "OP TENSOR DIMENSION". Operands are i0, i1... and results o0, o1...
# Dimensions count from the last.
EXCEPTIONS = {
    r"(native_)?layer_norm(_backward)? .. -1": "statistics need the whole row",
    r"(cumsum|diff) .. -1": "each element depends on those before it",
    r"index\.Tensor i0 -[12]": "any index may name any element",
    r"constant_pad_nd .. -1": "only the ends of the dimension are padded",
    r"(slice\.Tensor|slice_backward) .. -1": "the cut does not line up with the shards",
    r"\w*scaled_dot_product\w* .. -1": "the kernel takes whole features, and whole rows of a mask",
    r"\w*scaled_dot_product\w*(attention|cpu) i[12] -2": "each query sees every key",
    r"\w*scaled_dot_product\w*backward (i[23]|o[12]) -2": "each query sees every key",
    r"new_ones i0 -\d": "the operand lends only its type",
}

OP = re.compile(r'^\s*(%\d+)(?::\d+)? = "(?:aten|autoshard)\.([\w.]+)"\((.*?)\) (.*) : (\(.*)$')
PLACEMENT = re.compile(r'autoshard\.placement = (".*?"|\[".*?"\])')


def dimensions(text):
    """Yields each "OP TENSOR DIMENSION" of placed IR with a size above 1, and if it is split."""
    header = next(line for line in text.splitlines() if "func.func" in line).split(") -> (")[0]
    placements = {f"%arg{i}": found for i, found in enumerate(PLACEMENT.findall(header))}
    for match in filter(None, map(OP.match, text.splitlines())):
        result, name, operands, attributes, types = match.groups()
        made = re.findall(r'"(.*?)"', PLACEMENT.search(attributes)[1])
        placements |= {f"{result}#{i}": found for i, found in enumerate(made)} | {result: made[0]}
        tensors = [(f"i{i}", placements[v]) for i, v in enumerate(re.findall(r"%[\w#]+", operands))]
        tensors += [(f"o{i}", found) for i, found in enumerate(made)]
        shapes = re.findall(r"tensor<((?:\d+x)*)", types)
        for (tensor, placement), shape in zip(tensors, shapes, strict=True):
            sizes = shape.split("x")[:-1]
            for dim, size in enumerate(sizes):
                if size != "1" and name != "reshard":
                    yield f"{name} {tensor} {dim - len(sizes)}", f"S({dim}" in placement


def unexplained(paths):
    seen, split = set(), set()
    for path in paths:
        for mesh in MESHES:
            for options in RANDOM_PLANS:
                text = run_compiler(path, ["--mesh", mesh, "--autoshard-propagate", *options])[0]
                for key, is_split in dimensions(text):
                    (split if is_split else seen).add(key)
    assert len(split) > 200
    return sorted(key for key in seen - split if not any(re.fullmatch(p, key) for p in EXCEPTIONS))


def test_random_plans_split_every_dimension_that_can_be(archive):
    assert unexplained([archive(name) for name in NAMES]) == []


@pytest.mark.skipif(not CORPUS, reason="AUTOSHARD_CORPUS is not set")
def test_random_plans_of_the_corpus_split_every_dimension_that_can_be():
    assert unexplained([Path(CORPUS) / f"{name}.pt2" for name in NAMES]) == []


def corpus_cases():
    names = sorted(path.stem for path in Path(CORPUS).glob("*.pt2")) if CORPUS else NAMES[:1]
    return [(name, mesh) for name in names for mesh in MESHES[: 4 if name in NAMES else 3]]


@pytest.mark.skipif(not CORPUS, reason="AUTOSHARD_CORPUS is not set")
@pytest.mark.parametrize(("name", "mesh"), corpus_cases())
def test_the_corpus_agrees_with_one_device(name, mesh):
    path, pairs = Path(CORPUS) / f"{name}.pt2", []
    for options in [[], *RANDOM_PLANS]:
        text, warnings = run_compiler(path, ["--mesh", mesh, "--emit=python", *options])
        assert "no sharding rule" not in warnings
        pairs.append((path, text))
    assert list(verify_programs(pairs, timeout_seconds=300)) == [[]] * len(pairs)

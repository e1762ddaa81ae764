"""Compares predicted steps with published training runs: scripts/python bench/runs.py RUNS.csv.

Each run's decoder is built in bfloat16 with float32 master weights, and its published scheme is
pinned: under FSDP alone every activation too, under tensor parallelism the forward products, and
otherwise the parameters and inputs. It is
planned with 3 and with 5 blocks, and the difference gives the time of the other blocks.
"""

import argparse
import csv
import dataclasses
import re
import statistics
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compiler import compile_graph
from decoders import BATCH, Decoder, resize, template

Row = dict[str, str]

DEPTHS = 3, 5
TARGET_ERROR, TARGET_LENGTH = 0.10, 4096
TARGET_GROUP = f"eager, up to {TARGET_LENGTH} tokens"


def mpt(layers: int, width: int, heads: int) -> Decoder:
    return Decoder(False, layers, width, heads, heads, 4 * width, 50368)


GIVEN = {
    "mpt-760m": mpt(24, 1536, 12),
    "mpt-1b": mpt(24, 2048, 16),
    "mpt-7b": mpt(32, 4096, 32),
    "mpt-30b": mpt(48, 7168, 56),
    "mpt-70b": mpt(80, 8192, 64),
    "llama3-8b": Decoder(True, 32, 4096, 32, 8, 14336, 128256),
    "llama3-70b": Decoder(True, 80, 8192, 64, 8, 28672, 128256),
}
# The runs' sources do not give these dimensions, so they are the models' usual ones.
ASSUMED = {
    "mpt-125m": mpt(12, 768, 12),
    "mpt-350m": mpt(24, 1024, 16),
    "llama2-13b": Decoder(True, 40, 5120, 40, 40, 13824, 32000),
    "llama2-70b": Decoder(True, 80, 8192, 64, 8, 28672, 32000),
}
DECODERS = GIVEN | ASSUMED
PRESETS = {"H100-80GB": "h100", "A100-80GB": "a100", "A100-40GB": "a100-40gb"}
# The preset's attention is cuDNN's, which only Transformer Engine calls in these runs.
FLASH_ATTENTION_2_ON_HOPPER = ' attention-speed="0.5"'
# An H100 that is held to 500 W sustains less of its peak, and this one has slower memory too.
CAPPED_DEVICE, CAPPED_MEMORY = ' efficiency="0.57"', '<memory gb-per-second="2400"/>'
# The forward ops whose results the "per-op" policy keeps: attention and every other matmul.
KEPT = r'"aten\.(_scaled_dot_product\w*cpu"|mm".*module = "blocks\.\d+\.(q|v|gate|down)")'


def find_obstacle(row: Row) -> str | None:
    """Returns why the run cannot be expressed, if it cannot."""
    obstacles = {
        "another model": row["model"] not in DECODERS,
        "float8": row["precision"] != "bf16",
        "a pipeline": row["pp"] != "1",
    }
    return next((name for name, stands in obstacles.items() if stands), None)


def describe_cluster(row: Row) -> str:
    preset, is_capped = PRESETS.get(row["gpu"], "h100"), "500W" in row["gpu"]
    device, memory = (CAPPED_DEVICE, CAPPED_MEMORY) if is_capped else ("", "")
    if preset == "h100" and "Transformer Engine" not in row["execution"]:
        device += FLASH_ATTENTION_2_ON_HOPPER
    return f'<cluster version="2" preset="{preset}"><device{device}/>{memory}</cluster>'


def pin_products(line: str) -> str:
    """Splits forward products as tensor parallelism does: by columns, and then by rows."""
    op = re.search(r'"aten\.mm"\(.*?\) \{(.*module = "blocks\.\d+\.(\w+)")', line)
    if not op or "autoshard.backward" in line:
        return line
    placement = "S(0),P(sum)" if op[2] in ("out", "down") else "S(0),S(1)"
    return f'{line[: op.start(1)]}autoshard.placement = "{placement}", {line[op.start(1) :]}'


def pin_batch(line: str) -> str:
    """Splits the results of one op of a template along the batch, if they all have it."""
    op = re.search(r'"aten\.[\w.]+"\(.*?\) \{(.*)\} : \(.*\) -> (.*)', line)
    if not op:
        return line
    placements = []
    for sizes in re.findall(r"tensor<((?:\d+x)*)", op[2]):
        dims = [i for i, size in enumerate(sizes.split("x")[:-1]) if int(size) % BATCH == 0]
        if not dims:
            return line
        placements.append(f'"S({dims[0]})"')
    pin = f"autoshard.placement = [{', '.join(placements)}], "
    return line[: op.start(1)] + pin + line[op.start(1) :]


def keep_result(line: str) -> str:
    """Takes an op that is not to be computed again out of its block, and so out of the tag."""
    if "autoshard.backward" in line or not re.search(KEPT, line):
        return line
    return re.sub(r'(autoshard\.(class|module) = )"[^"]*"', r'\1""', line)


def pin_scheme(row: Row, block: str) -> list[str]:
    """Returns the options for the mesh, the parameters and the inputs."""
    gpus, tp, cp = (int(row[name]) for name in ("gpus", "tp", "cp"))
    if tp > 1:
        pins = {"*.*": "S(0),R", "*.weight": "S(1),S(0)", "*norm*": "S(0),R"}
        pins |= {"*.out.weight": "S(0),S(1)", "*.down.weight": "S(0),S(1)"}
        mesh, batch = f"dp={gpus // tp},tp={tp}", "S(0),R"
    elif cp > 1:  # The search decides how the optimizer's state is sharded.
        mesh, pins, batch = f"dp={gpus // cp},cp={cp}", {}, "S(0),S(1)"
    else:
        mesh, pins, batch = f"dp={gpus}", {"*.*": "S(0)"}, "S(0)"
    pins |= {"tokens": batch, "labels": batch}
    options = [f"--mesh={mesh}", *(f"--place={glob}={pin}" for glob, pin in pins.items())]
    if row["fsdp"] != "1" and "SHARD_GRAD_OP" not in row["note"]:
        options.append(f"--tag=fully_shard=class:{block}")
    return options


def predict_shallow(row: Row, depth: int, policy: str) -> float:
    """Returns the seconds of a step, for a model of `depth` blocks."""
    decoder = dataclasses.replace(DECODERS[row["model"]], layers=depth)
    block = "GatedBlock" if decoder.gated else "PlainBlock"
    lines = template(decoder).splitlines()
    if row["fsdp"] == row["gpus"]:
        lines = list(map(pin_batch, lines))
    elif row["tp"] != "1":
        lines = list(map(pin_products, lines))
    text = "\n".join(map(keep_result, lines) if policy == "per-op" else lines)
    # FSDP gathers and reduces in every microbatch, so one stands for all. Replicas do not.
    count = int(row["grad_accum"])
    planned = count if row["fsdp"] == "1" else 1
    batch = int(row["global_batch"]) * planned // count
    options = [*pin_scheme(row, block), "--memory-limit=100TB", "--optimizer=adamw+master"]
    options += ["--recompute=never", f"--microbatches={planned}", "--emit=json"]
    options += [f"--tag=recompute=class:{block}"] if policy != "none" else []
    options += ["--fused"] if row["execution"] != "eager" else []
    with tempfile.TemporaryDirectory() as folder:
        graph, cluster = Path(folder, "graph.mlir"), Path(folder, "cluster.xml")
        graph.write_text(resize(text, decoder, batch, int(row["seq"])))
        cluster.write_text(describe_cluster(row))
        plan = compile_graph(graph, *options, f"--cluster={cluster}").plan
    optimizer: float = plan["optimizer_seconds"]
    return float(plan["step_seconds"] - optimizer) * count / planned + optimizer


def predict(row: Row, policy: str) -> float:
    if policy == "selective-layer":  # every other block
        return (predict(row, "full") + predict(row, "none")) / 2
    low, high = (predict_shallow(row, depth, policy) for depth in DEPTHS)
    blocks = DECODERS[row["model"]].layers - DEPTHS[0]
    return low + (high - low) * blocks / (DEPTHS[1] - DEPTHS[0])


def choose_group(row: Row) -> str:
    if row["execution"] != "eager":
        kind = "compiled" if row["execution"] == "compiled" else "Transformer Engine"
        axes = [name for name in ("tp", "cp") if row[name] != "1"]
        return ", ".join([kind, *axes])
    if int(row["seq"]) > TARGET_LENGTH:
        return "eager, longer" + (", MPT's older attention" if "mosaicml" in row["source"] else "")
    return TARGET_GROUP if row["model"] in GIVEN else f"{TARGET_GROUP}, assumed dimensions"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="a CSV file with a row for each published run")
    parser.add_argument("--only", default="", metavar="REGEX", help="of a run's row, as text")
    options = parser.parse_args()
    path = options.runs
    if not path.is_file():
        parser.error(f"{path} does not exist")
    with path.open(newline="") as file:
        published = [
            row for row in csv.DictReader(file) if re.search(options.only, ",".join(row.values()))
        ]
    rows = [row for row in published if not find_obstacle(row)]
    for model in sorted({row["model"] for row in rows}):  # Tracing cannot run in threads.
        for depth in DEPTHS:
            template(dataclasses.replace(DECODERS[model], layers=depth))

    errors: dict[tuple[str, str], list[float]] = defaultdict(list)
    print(f"{'model':11}{'GPUs':>15} length batch recompute       published s  predicted s   error")
    with ThreadPoolExecutor(2) as pool:
        steps = pool.map(lambda row: predict(row, row["recompute"] or "none"), rows)
        for row, predicted in zip(rows, steps, strict=True):
            measured = float(row["step_s"] or row["step_s_derived"])
            error = predicted / measured - 1
            for gpu in (row["gpu"][:9], "all"):
                errors[choose_group(row), gpu].append(error)
            print(
                f"{row['model']:11}{row['gpus']:>5} {row['gpu'][:9]}{row['seq']:>7}"
                f"{row['micro_batch']:>6} {row['recompute']:15}"
                f"{measured:12.3f}{predicted:13.3f}{error:+8.1%}"
            )

    print(f"\n{'':58}rows  median |error|  median error   worst")
    for (group, gpu), found in sorted(errors.items()):
        figures = f"{statistics.median(map(abs, found)):16.1%}{statistics.median(found):+14.1%}"
        print(f"{group:47}{gpu:11}{len(found):4}{figures}{max(found, key=abs):+8.0%}")
    left = Counter(filter(None, map(find_obstacle, published)))
    print("Left out:", ", ".join(f"{count} for {name}" for name, count in left.items()))
    return int(statistics.median(map(abs, errors[TARGET_GROUP, "all"] or [0])) > TARGET_ERROR)


if __name__ == "__main__":
    raise SystemExit(main())

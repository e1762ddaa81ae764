"""Fine-tunes a pretrained language model, then resumes on another mesh.

  torchrun --nproc-per-node 2 examples/finetune.py --steps 3 --save run
  torchrun --nproc-per-node 4 examples/finetune.py --steps 6 --tp 2 --resume run --export tuned

The folder that --export writes loads with plain Transformers.
"""

import argparse
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import autoshard

TIMES_TABLE = "".join(f"{a} times {b} is {a * b}.\n" for a in range(2, 20) for b in range(2, 20))


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="a Hugging Face name or a folder")
    add("--text", type=Path, help="a file to train on; the default is a times table")
    add("--steps", type=int, default=10, help="the step to stop at")
    add("--batch", type=int, default=4, help="sequences in a step, over all ranks")
    add("--length", type=int, default=32, help="tokens in a sequence")
    add("--learning-rate", type=float, default=1e-4)
    add("--tp", type=int, default=1, help="ranks that share their part of the batch")
    add("--memory-limit", help="for each rank, such as 1GiB")
    add("--save", type=Path, help="write a sharded checkpoint to this folder")
    add("--resume", type=Path, help="start from this sharded checkpoint")
    add("--export", type=Path, help="write the whole model to this folder")
    return parser.parse_args(arguments)


def load_batches(
    tokenizer: Any, mesh: DeviceMesh, options: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    """Yields this rank's part of each batch. A step has the same sequences on any mesh."""
    text = options.text.read_text() if options.text else TIMES_TABLE
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    usable = len(tokens) - len(tokens) % (options.batch * options.length)
    parts = mesh["dp"].size()
    if usable == 0:
        raise SystemExit(f"the text has {len(tokens)} tokens, which is less than one batch")
    if options.batch % parts:
        raise SystemExit(f"--batch must be a multiple of the {parts} data-parallel ranks")
    data = TensorDataset(tokens[:usable].view(-1, options.length))
    sampler: DistributedSampler[int] = DistributedSampler(data, parts, mesh.get_local_rank("dp"))
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        for (ids,) in DataLoader(data, options.batch // parts, sampler=sampler):
            ids = ids.to(mesh.device_type)
            yield {"input_ids": ids, "labels": ids, "use_cache": False}


def collect_state(model: Any, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state, "step": step}


def resume(model: Any, optimizer: torch.optim.Optimizer, folder: Path) -> int:
    state = collect_state(model, optimizer, 0)
    # The optimizer has saved nothing for a parameter that has had no gradient yet.
    saved = FileSystemReader(folder).read_metadata().state_dict_metadata
    for name, moments in list(state["optimizer"]["state"].items()):
        if not any(f"optimizer.state.{name}.{key}" in saved for key in moments):
            del state["optimizer"]["state"][name]
    dcp.load(state, checkpoint_id=folder)  # type: ignore[attr-defined]
    set_state_dict(
        model,
        optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
        options=StateDictOptions(strict=False),
    )
    return int(state["step"])


def export(model: Any, tokenizer: Any, folder: Path) -> None:
    state, _ = autoshard.full_state_dict(model)
    if dist.get_rank() == 0:
        with torch.device("meta"):
            plain = AutoModelForCausalLM.from_config(model.config)
        plain.save_pretrained(folder, state_dict=state)
        tokenizer.save_pretrained(folder)


def report(step: int, label: str, loss: torch.Tensor) -> None:
    if dist.get_rank() == 0:
        print(f"step {step}: {label} {loss.item():.5f}", flush=True)


def evaluate(model: Any, step: int, batch: dict[str, Any]) -> None:
    model.eval()
    with torch.no_grad():
        report(step, "loss without dropout", model(**batch).loss)
    model.train()


def train(options: argparse.Namespace, device: str) -> None:
    if options.tp < 1 or dist.get_world_size() % options.tp:
        raise SystemExit(f"--tp must divide the {dist.get_world_size()} ranks")
    shape = dist.get_world_size() // options.tp, options.tp
    mesh = init_device_mesh(device, shape, mesh_dim_names=("dp", "tp"))
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    torch.manual_seed(0)
    model = autoshard.parallelize(
        AutoModelForCausalLM.from_pretrained(options.model).train(),
        (),
        mesh,
        kwargs=next(load_batches(tokenizer, mesh, options)),
        batch_axis="dp",
        memory_limit=options.memory_limit,
    )
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate)

    step = resume(model, optimizer, options.resume) if options.resume else 0
    batches = itertools.islice(load_batches(tokenizer, mesh, options), step, None)
    batch = next(batches)
    if options.resume:
        evaluate(model, step, batch)
    while step < options.steps:
        loss = model(**batch).loss
        loss.backward()
        autoshard.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        report(step, "loss", loss)
        step, batch = step + 1, next(batches)
    evaluate(model, step, batch)

    if options.save:
        state = collect_state(model, optimizer, step)
        dcp.save(state, checkpoint_id=options.save)  # type: ignore[attr-defined]
    if options.export:
        export(model, tokenizer, options.export)


def main() -> None:
    options = parse_options()
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    dist.init_process_group("nccl" if on_gpus else "gloo")
    try:
        train(options, "cuda" if on_gpus else "cpu")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

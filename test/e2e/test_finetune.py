"""The fine-tuning example, on a tiny GPT-2: it resumes on another mesh, and exports its model."""

import contextlib
import io
import itertools
import runpy
from pathlib import Path

import pytest
import torch
from tokenizers.pre_tokenizers import ByteLevel
from torch.distributed.device_mesh import init_device_mesh
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

from autoshard._verify.ranks import run_on_ranks

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/finetune.py"))


def save_tiny_gpt2(folder, dropout, length=8):
    vocabulary = {
        token: i for i, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])
    }
    GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    sizes = {"vocab_size": 257, "n_positions": length, "n_embd": 16, "n_layer": 1, "n_head": 2}
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    torch.manual_seed(0)
    config = GPT2Config(**sizes, **dropouts, bos_token_id=256, eos_token_id=256)
    GPT2LMHeadModel(config).save_pretrained(folder)


def parse(*arguments):
    return EXAMPLE["parse_options"](["--length=8", "--learning-rate=0.01", *map(str, arguments)])


def run(ranks, *arguments):
    """Returns the losses that the example prints, by their labels."""

    def train():
        with contextlib.redirect_stdout(io.StringIO()) as output:
            EXAMPLE["train"](parse(*arguments), "cpu")
        return output.getvalue()

    lines = [line.rpartition(" ") for line in run_on_ranks(ranks, train)[0].splitlines()]
    return {label: float(loss) for label, _, loss in lines}


def whole_batches(folder, count):
    def load():
        mesh = init_device_mesh("cpu", (1,), mesh_dim_names=("dp",))
        batches = EXAMPLE["load_batches"](AutoTokenizer.from_pretrained(folder), mesh, parse())
        return list(itertools.islice(batches, count))

    return run_on_ranks(1, load)[0]


def test_dropout_and_export_to_plain_transformers(tmp_path):
    base, tuned = tmp_path / "base", tmp_path / "tuned"
    save_tiny_gpt2(base, dropout=0.1)
    losses = run(2, "--model", base, "--steps=3", "--export", tuned)
    batches = whole_batches(tuned, 4)
    before, after = GPT2LMHeadModel.from_pretrained(base), GPT2LMHeadModel.from_pretrained(tuned)
    assert losses["step 0: loss"] != pytest.approx(before(**batches[0]).loss.item(), abs=1e-4)
    loss = after(**batches[3]).loss.item()
    assert losses["step 3: loss without dropout"] == pytest.approx(loss, abs=1e-4)
    assert loss < before(**batches[3]).loss - 0.1


def test_a_run_resumed_on_another_mesh_follows_one_process(tmp_path):
    base, saved = tmp_path / "base", tmp_path / "saved"
    save_tiny_gpt2(base, dropout=0.0)
    first = run(2, "--model", base, "--steps=2", "--save", saved)
    second = run(3, "--model", base, "--steps=4", "--resume", saved, "--tp=3")

    model = GPT2LMHeadModel.from_pretrained(base)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for step, batch in enumerate(whole_batches(base, 4)):
        loss = model(**batch).loss
        assert {**first, **second}[f"step {step}: loss"] == pytest.approx(loss.item(), abs=1e-4)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    label = "step 2: loss without dropout"
    assert second[label] == pytest.approx(first[label], abs=1e-4)

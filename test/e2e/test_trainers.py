"""Trainer, TRL's trainers, Accelerate and Lightning on two ranks follow one process."""

import copy
import functools
import os
import runpy
from pathlib import Path

import accelerate
import datasets
import lightning
import peft
import pytest
import tokenizers
import torch
import torch.distributed as dist
import transformers
import trl
from lightning.pytorch.strategies import ModelParallelStrategy
from manual import run_fragment
from sharding import import_tracer
from test_finetune import save_tiny_gpt2
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close

import autoshard
import autoshard.transformers
from autoshard._verify.ranks import run_on_ranks

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["<pad>", "<eos>", *"abcdefghijklmnopqrstuvwxyz"]
TEXTS = [" ".join(WORDS[2 + (3 * i + j * j) % 26] for j in range(3 + i * 5 % 7)) for i in range(16)]
EXAMPLE = dict.fromkeys(["input_ids", "labels"], torch.full((2, 9), 3))
PAIRS = [{"prompt": t[:3], "chosen": t[3:], "rejected": " " + t[:3:-1].strip()} for t in TEXTS]
KINDS = {
    "trainer": (transformers.Trainer, transformers.TrainingArguments),
    "sft": (trl.SFTTrainer, trl.SFTConfig),
    "sft with lora": (trl.SFTTrainer, trl.SFTConfig),
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
}


def make_tokenizer():
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>")
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="<eos>"
    )


def make_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), num_hidden_layers=2, initializer_range=0.3, **sizes, **ids
    )
    return transformers.LlamaForCausalLM(config)


def parallelize(model, mesh=None):
    mesh = mesh or init_device_mesh("cpu", (2,))
    tensor_parallel = {"batch_axis": "dp", "place": {"*.up_proj.weight": "R,S(0)"}}
    options = tensor_parallel if mesh.ndim > 1 else {"tags": {"": "fully_shard"}}
    return autoshard.parallelize(model, (), mesh, EXAMPLE, outputs="local", **options)


def launch(count, function):
    """Sets what torchrun would. Each run has its own process, as Accelerate's state is global."""

    def rank():
        if count == 1:
            dist.destroy_process_group()
            return function()
        place = dict.fromkeys(["RANK", "LOCAL_RANK"], str(dist.get_rank()))
        os.environ.update(
            place, WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), OMP_NUM_THREADS="1"
        )
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # The group exists already.
        return function()

    import_tracer()
    return run_on_ranks(count, rank, 300)[0]


def make_trainer(kind, folder, mesh=None, **changes):
    base, settings = KINDS[kind]
    model, tokenizer, is_sharded = make_model(), make_tokenizer(), dist.is_initialized()
    options = {"ref_model": copy.deepcopy(model)} if kind == "dpo" else {}
    rows = PAIRS if kind == "dpo" else [{"text": text} for text in TEXTS]
    if kind == "trainer":
        rows = [dict(tokenizer(text)) for text in TEXTS]
        options["data_collator"] = transformers.DataCollatorForLanguageModeling(tokenizer, False)
    if is_sharded:
        model = parallelize(model, mesh)
        base = type("Sharded", (autoshard.transformers.TrainerMixin, base), {})
    if kind == "sft with lora":
        torch.manual_seed(1)
        options["peft_config"] = peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"])
    size = 2 if is_sharded else 4
    arguments = settings(
        **{
            "output_dir": str(folder),
            "max_steps": 4,
            "per_device_train_batch_size": size,
            # SFTTrainer's is the mean of the batches' own losses, so they must be the same batches.
            "per_device_eval_batch_size": 2 if kind.startswith("sft") else size,
            "gradient_accumulation_steps": 2,
            "learning_rate": 1e-2,
            "adam_epsilon": 1e-4,
            "logging_steps": 1,
            "save_steps": 2,
            "use_cpu": True,
            "bf16": False,
            "disable_tqdm": True,
            **changes,
        }
    )
    data = datasets.Dataset.from_list(rows)
    sets = {"train_dataset": data, "eval_dataset": data.select(range(8))}
    return base(model=model, args=arguments, processing_class=tokenizer, **sets, **options)


def train(kind, folder, checkpoint=None, **changes):
    trainer = make_trainer(kind, folder, **changes)
    trainer.train(checkpoint and str(checkpoint))
    history = [[x["loss"], x["grad_norm"]] for x in trainer.state.log_history if "loss" in x]
    found = {"history": torch.tensor(history), "loss": trainer.evaluate()["eval_loss"]}
    if kind == "trainer":
        predicted = trainer.predict(trainer.eval_dataset)
        found["logits"] = torch.tensor(predicted.predictions[:, :3])  # Padding differs beyond.
    return {**found, **autoshard.full_state_dict(trainer.model)[0]}


@pytest.mark.parametrize("kind", KINDS)
def test_follows_one_process_and_resumes(kind, tmp_path):
    def run_twice():
        first = train(kind, tmp_path / "two")
        dist.barrier()
        return first, train(kind, tmp_path / "again", tmp_path / "two" / "checkpoint-2")

    expected = launch(1, lambda: train(kind, tmp_path / "one"))
    for actual in launch(2, run_twice):
        assert_close(actual, expected, rtol=2e-3, atol=2e-3)
    if kind == "trainer":
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "two/checkpoint-4")
        assert_close(loaded.lm_head.weight, actual["lm_head.weight"])


def test_follows_one_process_on_a_mesh_of_two_axes(tmp_path):
    def rank():
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        return train("trainer", tmp_path / "four", mesh=mesh, max_steps=2)

    expected = launch(1, lambda: train("trainer", tmp_path / "one", max_steps=2))
    assert_close(launch(4, rank), expected, rtol=2e-3, atol=2e-3)


def test_mixed_precision_and_a_model_with_whole_outputs(tmp_path):
    def rank():
        trainer, dtypes = make_trainer("trainer", tmp_path, bf16=True, max_steps=1), set()
        trainer.model.lm_head.register_forward_hook(lambda *args: dtypes.add(args[2].dtype))
        trainer.train()
        assert dtypes == {torch.bfloat16}
        whole = autoshard.parallelize(make_model(), (), init_device_mesh("cpu", (2,)), EXAMPLE)
        with pytest.raises(ValueError, match="outputs='local'"):
            type(trainer)(whole, trainer.args)

    launch(2, rank)


def test_the_example_resumes_and_learns(tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/trainer.py"))["main"]
    save_tiny_gpt2(tmp_path / "model", 0.0, length=64)
    options = [f"--model={tmp_path}/model", f"--output={tmp_path}/run"]
    first, second = launch(
        2, lambda: (main([*options, "--steps=2"]), main([*options, "--steps=4", "--resume"]))
    )
    assert second < first
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run").config.n_embd == 16


def make_loader(size):
    rows = torch.randint(2, len(WORDS), (8, 6), generator=torch.Generator().manual_seed(0))
    return torch.utils.data.DataLoader([{"input_ids": x, "labels": x} for x in rows], size)


def train_plainly(size=4):
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in make_loader(size):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.fixture
def recipe_names(monkeypatch, tmp_path):
    """What the manual's recipes take for granted. So small a model shards only with a tag."""
    sharding = functools.partial(autoshard.parallelize, tags={"": "fully_shard"})
    monkeypatch.setattr(autoshard, "parallelize", sharding)
    monkeypatch.chdir(tmp_path)
    return {"autoshard": autoshard, "torch": torch, "batch": EXAMPLE}


def test_the_recipe_for_transformers(recipe_names):
    def rank():
        plain_sgd = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0}
        arguments = transformers.TrainingArguments(
            num_train_epochs=1,
            per_device_train_batch_size=4,
            learning_rate=0.1,
            use_cpu=True,
            **plain_sgd,
        )
        given = {"model": make_model(), "mesh": init_device_mesh("cpu", (2,)), **recipe_names}
        given.update(
            transformers=transformers, training_arguments=arguments, dataset=make_loader(1).dataset
        )
        names = run_fragment("pytorch.md", "Transformers and TRL", **given)
        return autoshard.full_state_dict(names["model"])[0]

    assert_close(launch(2, rank), train_plainly(8))


def test_the_recipe_for_accelerate(recipe_names):
    def rank():
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        given = {"model": make_model(), "mesh": init_device_mesh("cpu", (2,)), **recipe_names}
        given.update(accelerator=accelerator, loader=make_loader(1))
        return autoshard.full_state_dict(
            run_fragment("pytorch.md", "Accelerate", **given)["model"]
        )[0]

    assert_close(launch(2, rank), train_plainly())


def test_the_recipe_for_lightning(recipe_names):
    def rank():
        data = make_loader(2).dataset
        sampler = torch.utils.data.DistributedSampler(data, shuffle=False)
        given = {"lightning": lightning, "ModelParallelStrategy": ModelParallelStrategy}
        given.update(
            ranks=2,
            make_model=make_model,
            loader=torch.utils.data.DataLoader(data, 2, sampler=sampler),
        )
        trainer = run_fragment("pytorch.md", "Lightning", **given, **recipe_names)["trainer"]
        return autoshard.full_state_dict(trainer.lightning_module.model)[0]

    assert_close(launch(2, rank), train_plainly())

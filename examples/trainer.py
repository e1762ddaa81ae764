"""Fine-tunes a pretrained language model with Transformers' Trainer, on padded batches.

  torchrun --nproc-per-node 2 examples/trainer.py --steps 4 --output run
  torchrun --nproc-per-node 2 examples/trainer.py --steps 8 --output run --resume

The output folder loads with plain Transformers.
"""

import argparse
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh

import autoshard
import autoshard.transformers

SUMS = [
    f"{' plus '.join(map(str, range(first, last)))} is {sum(range(first, last))}."
    for first in range(1, 20)
    for last in range(first + 2, first + 7)
]


class Trainer(autoshard.transformers.TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    pass


def main(arguments: Sequence[str] | None = None) -> float:
    """Returns the loss on the sentences that were held out."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=10, help="the step to stop at")
    parser.add_argument("--output", required=True, help="a folder for checkpoints and the model")
    parser.add_argument("--resume", action="store_true", help="from the folder's last checkpoint")
    options = parser.parse_args(arguments)

    # This starts the process group.
    settings = transformers.TrainingArguments(
        options.output,
        max_steps=options.steps,
        per_device_train_batch_size=4,
        lr_scheduler_type="constant",
        logging_steps=1,
        use_cpu=not torch.cuda.is_available(),
    )
    mesh = init_device_mesh(settings.device.type, (int(os.environ["WORLD_SIZE"]),))
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    rows = [dict(tokenizer(text)) for text in SUMS]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model).train()
    example = collate(rows[1:5])  # Memory is planned for it, so it has the longest sentence.
    model = autoshard.parallelize(
        model, (), mesh, example, outputs="local", optimizer="adamw", tags={"": "fully_shard"}
    )
    trainer = Trainer(model, settings, collate, rows[:-8], rows[-8:], processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=options.resume)
    trainer.save_model()
    return float(trainer.evaluate()["eval_loss"])


if __name__ == "__main__":
    main()
    dist.destroy_process_group()

"""Lets Transformers' Trainer, and TRL's trainers, train a sharded model.

class MyTrainer(autoshard.transformers.TrainerMixin, transformers.Trainer): ...
"""

import functools
import math
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from ._run.runner import GATE, Runner
from ._state.clipping import clip_grad_norm_
from ._state.state_dicts import full_state_dict, gather_optimizer_state, shard_optimizer_state
from ._torch import pytree

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object

__all__ = ["TrainerMixin"]


class TrainerMixin(_Base):  # type: ignore[misc]
    """Takes a model that has been parallelized with `outputs="local"` on a mesh of all ranks.

    Its checkpoints are whole and in the trainer's own format, so they also resume without it.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._runner = _find_runner(args[0] if args else kwargs.get("model"))
        super().__init__(*args, **kwargs)
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise ValueError("the model is sharded already: leave out `fsdp` and `deepspeed`")
        if self.accelerator.num_processes != dist.get_world_size():
            raise ValueError(
                "the trainer does not see the other ranks: start it with torchrun, and on CPUs "
                "give it use_cpu=True"
            )
        self.model._is_accelerate_prepared = True  # It may now be inside a PEFT model.
        self.accelerator.clip_grad_norm_ = self._clip_shards
        if self.accelerator.native_amp:
            _apply_autocast(self.model, self.accelerator)

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if len(self._runner.replicas.ranks) > 1:
            _share_batches(self.accelerator, self._runner)
            self.gather_function = self.accelerator.gather_for_metrics

    def get_total_train_batch_size(self, args: Any) -> int:
        return int(super().get_total_train_batch_size(args)) // len(self._runner.replicas.ranks)

    def _clip_shards(
        self, parameters: Iterable[torch.Tensor], max_norm: float, norm_type: float = 2
    ) -> torch.Tensor:
        self.accelerator.unscale_gradients()
        return clip_grad_norm_(parameters, max_norm, norm_type)

    def _has_mixed_mesh_grads(self, model: nn.Module) -> bool:
        return False  # `_clip_shards` takes any mix.

    def _move_model_to_device(self, model: nn.Module, device: torch.device) -> None:
        """The shards are on the mesh's device."""

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Every rank must call it."""
        state, _ = full_state_dict(self.model)
        if self.args.should_save:
            self._save(output_dir or self.args.output_dir, state_dict=state)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        optimizer = _unwrap(self.optimizer)
        whole = gather_optimizer_state(self.model, optimizer)
        with optimizer.register_state_dict_post_hook(lambda *_: whole):
            super()._save_optimizer_and_scheduler(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        shard = functools.partial(shard_optimizer_state, self.model)
        with _unwrap(self.optimizer).register_load_state_dict_pre_hook(shard):
            super()._load_optimizer_and_scheduler(checkpoint)


def _find_runner(model: Any) -> Runner:
    gates = (vars(x).get(GATE) for x in model.modules()) if isinstance(model, nn.Module) else ()
    runner: Runner | None = next((gate.runner for gate in gates if gate), None)
    if runner is None or not runner.is_local:
        raise ValueError(
            "a trainer takes each rank's own loss: give it a model that has been through "
            "autoshard.parallelize(..., outputs='local')"
        )
    if len(runner.grid.ranks) < dist.get_world_size():
        raise ValueError("a trainer gives every rank a batch: use a mesh of all ranks")
    return runner


def _share_batches(accelerator: Any, runner: Runner) -> None:
    """Gives the ranks at one place on the batch axis one batch, and counts their results once."""
    grid, axis = runner.grid, runner.batch_index
    prepare, gather_for_metrics = accelerator.prepare_data_loader, accelerator.gather_for_metrics
    gather, inner = accelerator.gather, math.prod(grid.sizes[axis + 1 :])

    def prepare_data_loader(loader: Any, *args: Any, **kwargs: Any) -> Any:
        is_iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        dispatches = accelerator.dispatch_batches
        if dispatches or (dispatches is None and is_iterable):
            raise ValueError(
                "on a mesh of several axes each rank must read its own batches: give the trainer "
                "accelerator_config={'dispatch_batches': False}"
            )
        place: dict[str, Any] = {"num_processes": grid.sizes[axis], "process_index": grid.at[axis]}
        with mock.patch.multiple(accelerator.state, create=True, **place):
            return prepare(loader, *args, **kwargs)

    def keep_first_replicas(x: torch.Tensor) -> torch.Tensor:
        return torch.cat(x.tensor_split(len(grid.ranks))[::inner][: grid.sizes[axis]])

    def gather_once(values: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, keep_first_replicas, gather(values))

    def gather_once_for_metrics(values: Any, use_gather_object: bool = False) -> Any:
        if use_gather_object:
            raise ValueError("on a mesh of several axes, leave out eval_use_gather_object")
        with mock.patch.object(accelerator, "gather", gather_once):
            return gather_for_metrics(values)

    accelerator.prepare_data_loader = prepare_data_loader
    accelerator.gather_for_metrics = gather_once_for_metrics


def _unwrap(optimizer: Any) -> Any:
    return getattr(optimizer, "optimizer", optimizer)


def _apply_autocast(model: nn.Module, accelerator: Any) -> None:
    """Accelerate does this only to a model that it wraps itself."""
    from accelerate.utils import convert_to_fp32

    inner = model.forward

    @functools.wraps(getattr(inner, "__func__", inner))
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with accelerator.autocast():
            if isinstance(inner, types.MethodType):
                return convert_to_fp32(inner.__func__(self, *args, **kwargs))
            return convert_to_fp32(inner(*args, **kwargs))

    vars(model)["forward"] = types.MethodType(forward, model)

"""Lets Transformers' Trainer, and TRL's trainers, train a sharded model.

class MyTrainer(autoshard.transformers.TrainerMixin, transformers.Trainer): ...
"""

import functools
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import nn

from ._run.runner import GATE, Runner
from ._state.clipping import clip_grad_norm_
from ._state.state_dicts import full_state_dict, gather_optimizer_state, shard_optimizer_state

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
        _check_model(args[0] if args else kwargs.get("model"))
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


def _check_model(model: Any) -> None:
    gates = (vars(x).get(GATE) for x in model.modules()) if isinstance(model, nn.Module) else ()
    runner: Runner | None = next((gate.runner for gate in gates if gate), None)
    if runner is None or not runner.is_local:
        raise ValueError(
            "a trainer takes each rank's own loss: give it a model that has been through "
            "autoshard.parallelize(..., outputs='local')"
        )
    if len(runner.replicas.ranks) > 1 or len(runner.grid.ranks) < dist.get_world_size():
        raise ValueError(
            "a trainer gives each rank a batch of its own: use a mesh of one axis over all ranks"
        )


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

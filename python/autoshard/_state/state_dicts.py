"""Converts between a sharded model and optimizer and the state dicts of the plain ones.

An optimizer's state dict has PyTorch's layout, with parameter names in place of indices.
`Optimizer.load_state_dict` takes either.
"""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from .._shards import (
    Layout,
    failing_together,
    find_whole_mesh,
    gather_whole,
    holds_part,
    list_names,
)
from .._torch import pytree
from .checkpoint_files import is_float8
from .keywords import also_named

StateDict = dict[str, Any]

# PyTorch's optimizers keep these as plain tensors. Shape cannot tell that for a scalar parameter.
_COUNTERS = ("step", "mu_product", "eta", "mu")


@also_named("model", "sharded")
def full_state_dict(
    model: nn.Module, optimizer: Optimizer | None = None
) -> tuple[StateDict, StateDict | None]:
    """Returns copies of the whole model state and optimizer state, on the CPU of every rank.

    Every rank must call it. Tied names share one tensor. With no optimizer, its state is None.
    """
    optimizer_state = None if optimizer is None else gather_optimizer_state(model, optimizer)
    model_state = model.state_dict(keep_vars=True)
    wholes = {id(value): value for value in model_state.values()}
    wholes = {identity: _gather(value) for identity, value in wholes.items()}
    model_state.update({name: wholes[id(value)] for name, value in model_state.items()})
    return model_state, optimizer_state


def gather_optimizer_state(model: nn.Module, optimizer: Optimizer) -> StateDict:
    names = _name_parameters(model, optimizer)
    packed = optimizer.state_dict()
    flat_names = [name for group in names for name in group]
    state = {
        flat_names[i]: pytree.tree_map(_gather, packed["state"][i]) for i in sorted(packed["state"])
    }
    groups = [
        {**copy.deepcopy(group), "params": group_names}
        for group, group_names in zip(packed["param_groups"], names, strict=True)
    ]
    return {"state": state, "param_groups": groups}


@also_named("model", "sharded")
def load_full_state_dict(
    model: nn.Module,
    model_state: Mapping[str, Any],
    optimizer: Optimizer | None = None,
    optimizer_state: Mapping[str, Any] | None = None,
) -> None:
    """Copies this rank's part of whole state dicts into a sharded model and its optimizer.

    Every rank must call it with the same values. The dicts may come from `full_state_dict`, or from
    the plain model and optimizer. If they do not fit, every rank raises and nothing is changed.
    """
    meshes = [find_whole_mesh(p)[0] for p in model.parameters() if isinstance(p, DTensor)]
    targets = model.state_dict(keep_vars=True)
    with failing_together(meshes[0]) if meshes else nullcontext():
        if (optimizer is None) != (optimizer_state is None):
            raise ValueError("give both an optimizer and its state, or neither")
        values = _match_model_state(targets, model_state)
        if optimizer is not None and optimizer_state is not None:
            optimizer_state = shard_optimizer_state(model, optimizer, optimizer_state)
    for name, target in targets.items():
        if isinstance(target, DTensor):
            part = values.pop(name)[Layout.of(target).index()]
            if holds_part(target):
                with torch.no_grad():
                    target.to_local().copy_(part)
    model.load_state_dict(values, strict=False)
    if optimizer is not None and optimizer_state is not None:
        optimizer.load_state_dict(dict(optimizer_state))


def check_loaded_state(model: nn.Module, state: StateDict, prefix: str, *_: Any) -> None:
    """Runs before `load_state_dict`: cuts whole tensors to shards, and refuses another rank's."""
    parameters = model.named_parameters(prefix.removesuffix("."), remove_duplicate=False)
    pairs = {k: (x, state[k]) for k, x in parameters if isinstance(x, DTensor) and k in state}
    copied: dict[str, tuple[Any, DTensor, DTensor]] = {}
    for name, (target, value) in pairs.items():
        if isinstance(value, DTensor):
            if value.device_mesh is not target.device_mesh:
                copied[name] = find_whole_mesh(target)[0], target, value
        elif isinstance(value, torch.Tensor) and value.shape == target.shape:
            layout = Layout.of(target)
            state[name] = layout.wrap(layout.take(value))
    if not copied:
        return
    with failing_together(next(iter(copied.values()))[0]):
        for name, (_, ours, theirs) in copied.items():
            if theirs.device_mesh.get_coordinate() != ours.device_mesh.get_coordinate():
                raise ValueError(
                    f"'{name}' in this state is another rank's shard, since state_dict() holds "
                    "only a rank's own: save autoshard.full_state_dict(model), or use "
                    "torch.distributed.checkpoint"
                )


def _gather(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return copy.deepcopy(value)
    if not isinstance(value, DTensor):
        return value.detach() if value.is_meta else value.detach().to("cpu", copy=True)
    with torch.no_grad():
        return gather_whole(value).cpu()


def _name_parameters(model: nn.Module, optimizer: Optimizer) -> list[list[str]]:
    """Returns the names of the parameters in each of the optimizer's groups."""
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    if any(id(p) not in names for group in optimizer.param_groups for p in group["params"]):
        raise ValueError(
            "the optimizer holds a parameter that the model does not; "
            "create it from the sharded model's parameters"
        )
    return [[names[id(p)] for p in group["params"]] for group in optimizer.param_groups]


def _match_model_state(targets: Mapping[str, Any], state: Mapping[str, Any]) -> StateDict:
    """Returns a checked value for each name. One name of a tied tensor stands for the others."""
    if unexpected := [name for name in state if name not in targets]:
        raise ValueError(f"the model has no {list_names(unexpected)}")
    values = OrderedDict(state)
    # Modules convert state that has no version from their oldest format.
    values._metadata = getattr(state, "_metadata", None)  # type: ignore[attr-defined]
    sources: dict[int, str] = {}
    for name, value in state.items():
        target = targets[name]
        if not isinstance(target, torch.Tensor):
            continue
        if not isinstance(value, torch.Tensor) or isinstance(value, DTensor):
            raise ValueError(f"'{name}' is a {type(value).__name__}, and not a whole tensor")
        if value.is_meta and not target.is_meta:
            raise ValueError(f"'{name}' is a meta tensor, which has no values")
        if is_float8(value.dtype) and not is_float8(target.dtype):
            raise ValueError(f"'{name}' is float8, and means nothing without its scales: widen it")
        if value.shape != target.shape:
            raise ValueError(
                f"'{name}' has shape {list(target.shape)}, but {list(value.shape)} in the state"
            )
        first = sources.setdefault(id(target), name)
        if state[first] is not value and not torch.equal(state[first], value):
            raise ValueError(f"'{first}' and '{name}' are tied, but their values differ")
    for name, target in targets.items():
        if name not in values and id(target) in sources:
            values[name] = state[sources[id(target)]]
    if missing := [name for name in targets if name not in values]:
        raise ValueError(f"the state does not hold {list_names(missing)}")
    return values


def shard_optimizer_state(
    model: nn.Module, optimizer: Optimizer, saved: Mapping[str, Any]
) -> StateDict:
    """Returns the state in the order of this optimizer's parameters, and placed like them."""
    names = _name_parameters(model, optimizer)
    sizes = [len(group["params"]) for group in saved["param_groups"]]
    if sizes != list(map(len, names)):
        raise ValueError(
            f"the optimizer has groups of {list(map(len, names))} parameters, "
            f"but {sizes} in the state"
        )
    parameters = dict(model.named_parameters())
    state, groups = {}, []
    for ours, group in zip(names, saved["param_groups"], strict=True):
        keys = group["params"]
        if all(isinstance(key, str) for key in keys):
            if absent := sorted(set(ours) - set(keys)):
                raise ValueError(f"the optimizer state lacks {list_names(absent)} in its group")
            keys = ours
        for name, key in zip(ours, keys, strict=True):
            if key in saved["state"]:
                entries = saved["state"][key].items()
                state[name] = {
                    k: shard_optimizer_entry(name, parameters[name], k, v) for k, v in entries
                }
        settings = {key: value for key, value in group.items() if key != "param_names"}
        groups.append({**settings, "params": ours})
    return {"state": state, "param_groups": groups}


def shard_optimizer_entry(name: str, parameter: torch.Tensor, key: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not isinstance(parameter, DTensor):
        return copy.deepcopy(value)
    if value.ndim == 0 and (parameter.ndim > 0 or key in _COUNTERS):
        return value.clone()
    if value.shape != parameter.shape:
        raise ValueError(
            f"'{name}' has shape {list(parameter.shape)}, but its {key} has {list(value.shape)}"
        )
    layout = Layout.of(parameter)
    return layout.wrap(layout.take(value))

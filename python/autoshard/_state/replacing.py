"""Passes what a parameter had on to the DTensor that replaces it, and finds its other holders."""

import gc
from collections.abc import Mapping

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from .state_dicts import shard_optimizer_entry

_REPLACEMENTS = WeakIdKeyDictionary()


def inherit(new: torch.Tensor, old: torch.Tensor) -> None:
    """The tables of hooks are shared, so the handles that remove them go on working."""
    # A fake tensor keeps its own workings among its attributes.
    if type(old) is nn.Parameter or not torch._C._dispatch_keys(old).has(
        torch._C.DispatchKey.Python
    ):
        vars(new).update(vars(old))
    if old._backward_hooks:
        new._backward_hooks = old._backward_hooks
    if old._post_accumulate_grad_hooks:
        new._post_accumulate_grad_hooks = old._post_accumulate_grad_hooks
    _REPLACEMENTS[old] = new


def take_replacements(model: nn.Module) -> None:
    """Renews the ties to parameters that were sharded with another model."""
    for module in model.modules():
        for key, parameter in module._parameters.items():
            if parameter is not None and parameter in _REPLACEMENTS:
                module._parameters[key] = _REPLACEMENTS[parameter]


def repoint_optimizers() -> None:
    """Gives the new parameters to optimizers that were made earlier.

    PyTorch keeps no list of optimizers, so this searches, if a replaced parameter is still alive.
    """
    replacements = {id(old): new for old, new in _REPLACEMENTS.items()}
    for found in gc.get_objects() if replacements else ():
        if issubclass(type(found), torch.optim.Optimizer):
            _repoint(found, replacements)


def _repoint(optimizer: torch.optim.Optimizer, replacements: Mapping[int, torch.Tensor]) -> None:
    for group in vars(optimizer).get("param_groups", ()):
        for index, old in enumerate(group["params"]):
            if id(old) not in replacements:
                continue
            new = group["params"][index] = replacements[id(old)]
            if old in optimizer.state:
                entries = optimizer.state.pop(old).items()
                optimizer.state[new] = {
                    k: shard_optimizer_entry("a parameter", new, k, v) for k, v in entries
                }

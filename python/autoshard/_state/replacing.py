"""Passes what a parameter had on to the DTensor that replaces it, and finds its other holders."""

import collections
import gc
import warnings
from collections.abc import Mapping

import torch
from torch import nn
from torch.distributed.tensor.experimental import implicit_replication
from torch.utils.weak import WeakIdKeyDictionary

from .. import _torch
from .state_dicts import shard_optimizer_entry

_REPLACEMENTS = WeakIdKeyDictionary()


def inherit(new: torch.Tensor, old: torch.Tensor) -> None:
    """The tables of hooks are shared, so the handles that remove them go on working."""
    # A fake tensor keeps its own workings among its attributes.
    if type(old) is nn.Parameter or not _torch.dispatch_keys(old).has(_torch.DispatchKey.Python):
        vars(new).update(vars(old))
    if old._backward_hooks:
        new._backward_hooks = hooks = old._backward_hooks
        # They were written for a plain gradient, and may combine it with a plain mask.
        hooks.update({key: implicit_replication()(hook) for key, hook in hooks.items()})
    if old._post_accumulate_grad_hooks:
        new._post_accumulate_grad_hooks = old._post_accumulate_grad_hooks
    _REPLACEMENTS[old] = new
    if old.requires_grad and old.is_leaf:
        old._backward_hooks = collections.OrderedDict({-1: _warn_of_stale_use})


def _warn_of_stale_use(gradient: torch.Tensor) -> None:
    warnings.warn(
        "a gradient reached a parameter that parallelize has replaced, which no longer trains the "
        "model: read parameters from their modules, and parallelize each model that shares one",
        stacklevel=1,
    )


def take_replacements(model: nn.Module) -> None:
    """Renews the ties to parameters that have been sharded, with this model or another."""
    for module in model.modules():
        # Beside its own table of parameters, a module may keep a list or a dict of some.
        for table in (x for x in vars(module).values() if isinstance(x, list | dict)):
            for key, item in list(table.items() if isinstance(table, dict) else enumerate(table)):
                if isinstance(item, nn.Parameter) and item in _REPLACEMENTS:
                    table[key] = _REPLACEMENTS[item]


def repoint_optimizers() -> None:
    """Gives the new parameters to optimizers that were made earlier.

    PyTorch keeps no list of optimizers, so this searches all objects, if any has been made.
    """
    replacements = {id(old): new for old, new in _REPLACEMENTS.items()}
    for found in gc.get_objects() if _has_had_instance(torch.optim.Optimizer) else ():
        if issubclass(type(found), torch.optim.Optimizer):
            _repoint(found, replacements)


def _has_had_instance(kind: type[torch.optim.Optimizer]) -> bool:
    """An optimizer marks the `step` of its class as it is made."""
    return hasattr(kind.step, "hooked") or any(map(_has_had_instance, kind.__subclasses__()))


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

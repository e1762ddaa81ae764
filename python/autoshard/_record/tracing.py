"""Traces a model into the ExportedProgram that autoshard-opt reads.

Whatever device the model is on, it runs on fake CPU tensors: they take no memory, keep attention
fused and, unlike meta tensors, get a backward pass. The model's own tensors go in afterwards.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .joint import export_joint

_NOTES_VERSION = 1


def trace(
    model: nn.Module,
    example_args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    train: bool = True,
) -> ExportedProgram:
    """Returns the graph of `model(*example_args, **kwargs)`, ready for `torch.export.save`.

    With `train`, the model's first output must be a scalar loss. The graph returns that loss, then
    the gradient of each parameter and input that has one. The model is left as it was.
    """
    if not isinstance(example_args, tuple | list):
        raise TypeError(f"example_args must be a tuple, not {type(example_args).__name__}")
    inputs = tuple(example_args), dict(kwargs or {})
    mode = make_fake_mode()
    fake = functools.partial(make_fake, mode)
    # Each input gets a tensor of its own: tracing would merge two that are one object.
    fake_args, fake_kwargs = pytree.tree_map_only(torch.Tensor, fake, inputs)
    with replace_tensors(model, fake) as originals:
        if train:
            program = export_joint(model, fake_args, fake_kwargs, mode)
        else:
            program = torch.export.export(model, fake_args, fake_kwargs, strict=False)

    note_ties(program, originals)
    stored = {id(tensor): _store(tensor) for tensor in originals.values()}
    tables: list[dict[str, Any]] = [program.state_dict, program.constants]
    for table in tables:
        table.update({name: stored[id(originals[name])] for name in table if name in originals})
    program.example_inputs = pytree.tree_map_only(
        torch.Tensor, lambda tensor: _store(tensor).detach().clone(), inputs
    )
    return program


def make_fake_mode() -> FakeTensorMode:
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)


def make_fake(mode: FakeTensorMode, tensor: torch.Tensor) -> torch.Tensor:
    with mode:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return copy.requires_grad_(tensor.requires_grad)


def note_ties(program: ExportedProgram, tensors: Mapping[str, torch.Tensor]) -> None:
    """Lists the names that are one tensor, which an archive without weights does not show."""
    first: dict[int, str] = {}
    names = [spec.target for spec in program.graph_signature.input_specs if spec.target in tensors]
    ties = {name: first.setdefault(id(tensors[name]), name) for name in names if name}
    notes = program.graph_module.meta.setdefault("custom", {}).setdefault("autoshard", {})
    notes["version"] = _NOTES_VERSION
    notes["tied"] = {name: other for name, other in ties.items() if name != other}


def _store(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor as an archive holds it: on the CPU, or on 'meta' if it has no values."""
    device = "meta" if tensor.untyped_storage().device.type == "meta" else "cpu"
    if device == "meta":  # An archive of fake tensors may not load.
        data = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    else:
        data = tensor.detach().to(device).contiguous()
    return nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data


@contextlib.contextmanager
def replace_tensors(
    model: nn.Module, replace: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[dict[str, torch.Tensor]]:
    """Replaces the model's tensors for a while, keeping ties, and yields the old ones by name.

    Plain tensor attributes become non-persistent buffers, so that they too are named arguments.
    """
    replacements: dict[int, torch.Tensor] = {}

    def replacement(tensor: torch.Tensor | None) -> Any:
        if tensor is not None and id(tensor) not in replacements:
            new = replace(tensor)
            if isinstance(tensor, nn.Parameter):
                new = nn.Parameter(new, tensor.requires_grad)
            replacements[id(tensor)] = new
        return replacements.get(id(tensor))

    saved = [(module, dict(vars(module))) for module in model.modules()]
    try:
        for module, attributes in saved:
            plain = {k: v for k, v in attributes.items() if isinstance(v, torch.Tensor)}
            for name in plain:
                del vars(module)[name]
            module._buffers = {**module._buffers, **plain}
            module._non_persistent_buffers_set = module._non_persistent_buffers_set | set(plain)
        originals = {
            **dict(model.named_parameters(remove_duplicate=False)),
            **dict(model.named_buffers(remove_duplicate=False)),
        }
        for module, _ in saved:
            module._parameters = {k: replacement(v) for k, v in module._parameters.items()}
            module._buffers = {k: replacement(v) for k, v in module._buffers.items()}
        yield originals
    finally:
        for module, attributes in saved:
            vars(module).clear()
            vars(module).update(attributes)

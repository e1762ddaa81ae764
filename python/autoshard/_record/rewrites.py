"""The ops that do not go on a tape as they are: they read values, draw, or reshape in place."""

import functools
import math
from typing import TYPE_CHECKING, Any

import torch

from .. import _torch
from .._torch import pytree
from .draws import find_region
from .signatures import argument_names
from .tape import Signature, Unrecordable, lacks_values, set_data

if TYPE_CHECKING:
    from .recorder import Recorder

aten = torch.ops.aten

OWN_COLLECTIVE = "runs a collective of its own"

_COMPOSITE = _torch.DispatchKey.CompositeImplicitAutograd
_RESHAPES = {
    aten.squeeze_.default: aten.squeeze.default,
    aten.squeeze_.dim: aten.squeeze.dim,
    aten.squeeze_.dims: aten.squeeze.dims,
    aten.unsqueeze_.default: aten.unsqueeze.default,
    aten.t_.default: aten.t.default,
    aten.transpose_.default: aten.transpose.int,
    aten.as_strided_.default: aten.as_strided.default,
}
_PURE_DRAWS = {
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.normal_.default: aten.normal_functional.default,
}
_FACTORIES = aten.rand, aten.randn, aten.randint, aten.randperm
# A random tensor up to this size is drawn at once, with the numbers that one process would get.
_SMALL_DRAW = 4096


def is_conditional(signature: Signature) -> bool:
    """Tells whether `rewrite` must see this op each time, and not only when its types are new."""
    return signature.func is aten.as_strided.default


def rewrite(recorder: "Recorder", func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Returns the op's result, or NotImplemented if it can be recorded as it is."""
    if not isinstance(func, _torch.OpOverload):
        raise Unrecordable(f"calls the higher-order op {func}")
    if "c10d" in func.namespace:
        raise Unrecordable(OWN_COLLECTIVE)
    if func.namespace == "profiler":
        return func(*args, **kwargs)
    if func is aten.record_stream.default:
        return None
    if _is_composite(func):  # Only in inference mode does such an op come this far.
        with recorder:
            return func._op_dk(_COMPOSITE, *args, **kwargs)
    if func is aten.lift_fresh.default and not lacks_values(args[0]):
        return recorder.add_constant(args[0].clone())  # NumPy may write into it later.
    if func is aten.native_batch_norm.default and args[5] and args[3] is not None:
        return recorder.record(aten._native_batch_norm_legit.default, args, kwargs)
    if func is aten.as_strided.default:
        real = recorder.tape.inputs.get(recorder.tape.roots[recorder.slot_of(args[0])])
        if real is not None and (real.storage_offset() or not real.is_contiguous()):
            raise Unrecordable("calls as_strided on a part of a tensor that it was given")
    if torch.Tag.inplace_view in func.tags:
        return _reshape_in_place(recorder, func, args, kwargs)
    if torch.Tag.nondeterministic_seeded in func.tags:
        return _draw(recorder, func, args, kwargs)
    if not func._schema.returns and not func._schema.is_mutable and func.namespace != "aten":
        raise Unrecordable(f"calls {func}, which is there only for its effect")
    return (
        _read_data(recorder, func, args, kwargs) if recorder.fake_mode is None else NotImplemented
    )


@functools.cache
def _is_composite(func: Any) -> bool:
    has_kernel = functools.partial(_torch.has_kernel, func.name())
    return (
        has_kernel(_COMPOSITE)
        and not has_kernel("CPU")
        and not has_kernel("CompositeExplicitAutograd")
    )


def _reshape_in_place(recorder: "Recorder", func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    target = args[0]
    if func not in _RESHAPES or recorder.slot_of(target) in recorder.tape.inputs:
        raise Unrecordable(f"changes a tensor's shape or memory with {func}")
    if type(target) is not torch.Tensor:
        raise Unrecordable(f"calls {func} on a view of a parameter")
    view = recorder.record(_RESHAPES[func], args, kwargs)
    set_data(target, view)
    return recorder.bind(target, recorder.slot_of(view))


def _read_data(recorder: "Recorder", func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An op whose result has a size that depends on data, or is a number, runs on real values."""
    if func is aten.masked_select.default:
        with recorder:
            x, mask = torch.broadcast_tensors(*args)
            return aten.index.Tensor(x[None], [mask[None]])
    if func is aten.index.Tensor:
        masks = [x for x in args[1] if x is not None and x.dtype in (torch.bool, torch.uint8)]
        if not masks:
            return NotImplemented
        found = dict(zip(map(id, masks), recorder.values_of(masks), strict=True))
        indices: list[Any] = []
        for index in args[1]:
            if id(index) not in found:
                indices.append(index)
                continue
            if index.shape != args[0].shape[len(indices) : len(indices) + index.ndim]:
                raise Unrecordable("indexes a tensor by a mask of another shape")
            indices += [recorder.add_selection(x.clone()) for x in found[id(index)].nonzero().T]
        return recorder.record(func, (args[0], indices), kwargs)
    if not _needs_values(func, kwargs):
        return NotImplemented
    if func._schema.is_mutable:
        raise Unrecordable(f"calls {func}, which writes a result whose size depends on data")
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    values = iter(recorder.values_of(tensors))
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(values), (args, kwargs))
    return pytree.tree_map_only(torch.Tensor, recorder.add_selection, func(*args, **kwargs))


def _needs_values(func: Any, kwargs: dict[str, Any]) -> bool:
    return (
        torch.Tag.data_dependent_output in func.tags
        or (torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None)
        or func is aten._linalg_check_errors.default  # The model may catch what it raises.
    )


def _draw(recorder: "Recorder", func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Every random op on a tape is pure, so that its result can be used again."""
    own_generator = kwargs.get("generator") is not None
    if func.overloadpacket in _FACTORIES and not func._schema.is_mutable:
        given = dict(zip(argument_names(func), args, strict=False))
        is_small = math.prod(given.get("size", ())) <= _SMALL_DRAW and not recorder.is_for_archive
        if own_generator or (is_small and find_region() is None):
            with recorder.draws.drawing_at_once():
                return recorder.add_constant(func(*args, **kwargs))
    if own_generator:
        raise Unrecordable(f"draws from a generator of its own in {func}")
    name = func.overloadpacket.__name__
    if not name.endswith("_"):
        return NotImplemented
    pure = _PURE_DRAWS.get(func) or getattr(
        getattr(aten, name[:-1], None), func._overloadname, None
    )
    if pure is None:
        raise Unrecordable(f"calls {func}, which has no pure form")
    if pure is aten.bernoulli.p and len(args) == 1:
        args = (*args, 0.5)
    return recorder.record(aten.copy_.default, (args[0], recorder.record(pure, args, kwargs)), None)

"""How samples.py writes calls for the rule checker.

Dimensions that a rule should split have even sizes. Those that stay whole have odd sizes, and the
sample says why. Backward ops get their arguments from autograd, and pointwise ops from a schema.
"""

import collections
import functools

import torch
from calls import Call, find_op
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_GENERATOR = torch.Generator().manual_seed(0)
_CALLS = collections.defaultdict(list)


def f(*shape):
    return torch.randn(shape, generator=_GENERATOR)


def u(*shape):
    """Floats between 0 and 1."""
    return torch.rand(shape, generator=_GENERATOR) * 0.9 + 0.05


def i(end, *shape):
    return torch.randint(end, shape, generator=_GENERATOR)


def b(*shape):
    return f(*shape) > 0


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name().removeprefix("aten::")
        if "backward" in name:
            self.calls.append((name, args, kwargs or {}))
        return op(*args, **(kwargs or {}))


def _record_backward(name, args, kwargs, differentiated):
    args = [
        x.clone().requires_grad_() if position in differentiated else x
        for position, x in enumerate(args)
    ]
    result = tree_leaves(find_op(name)(*args, **kwargs))[0]
    gradient = f(*result.shape).to(result.dtype)
    with _Recorder() as recorder:
        result.backward(gradient)
    return tree_map_only(torch.Tensor, torch.detach, recorder.calls)


def add(names, *args, whole="", opaque=(), grad=(), **kwargs):
    """Adds a call of each op, and the backward ops for the arguments at the positions `grad`."""
    for name in names.split():
        _CALLS[name].append(Call(name, args, kwargs, whole, opaque, uniform=True))
        for call in _record_backward(name, args, kwargs, grad) if grad else ():
            _CALLS[call[0]].append(Call(*call, whole))


def _from_schema(name):
    """Tries each element type in turn. The second tensor, if there is one, is broadcast."""
    others = {"number": 2, "int": 2, "float": 0.5, "bool": False, "Optional[str]": "floor"}
    for make in (f, lambda *shape: i(5, *shape) + 1, lambda *shape: f(*shape) * (1 + 2j)):
        shapes, args, kwargs = iter([(4, 6), (6,) if "backward" not in name else (4, 6)]), [], {}
        for argument in find_op(name)._schema.arguments:
            if argument.has_default_value():
                continue
            if str(argument.type) == "Tensor":
                is_mask = argument.name in ("mask", "condition")
                value = (b if is_mask else make)(*next(shapes, (4, 1)))
            elif str(argument.type) not in others:
                return []
            else:
                value = others[str(argument.type)]
            if argument.kwarg_only:
                kwargs[argument.name] = value
            else:
                args.append(value)
        try:
            return [Call(name, tuple(args), kwargs)]
        except RuntimeError:
            continue
    return []


def add_call(call):
    _CALLS[call.name].append(call)


@functools.cache
def find(name, table):
    return _CALLS[name] or (_from_schema(name) if table == "Pointwise" else [])

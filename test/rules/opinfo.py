"""Calls of ATen ops, recorded while PyTorch's own OpInfo samples run forward and backward."""

import collections
import itertools
import warnings

import torch
from calls import Call
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_MOST_ELEMENTS = 20_000
# What these give is not determined by their operands, so only samples written for them will do.
_UNDETERMINED = ("empty", "new_empty", "_embedding_bag", "embedding_bag", "log_sigmoid_forward")


class _Recorder(TorchDispatchMode):
    def __init__(self, names):
        super().__init__()
        self.names, self.calls = names, {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name().removeprefix("aten::")
        if name in self.names and not name.startswith(_UNDETERMINED):
            self._note(name, args, kwargs or {})
        return op(*args, **(kwargs or {}))

    def _note(self, name, args, kwargs):
        leaves = tree_leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        if any(x.layout != torch.strided or x.numel() > _MOST_ELEMENTS for x in tensors):
            return
        key = name, *((x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in leaves)
        if key not in self.calls:
            copies = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (args, kwargs))
            self.calls[key] = name, *copies


def _run(info, sample, recorder):
    """Composite ops reach the recorder whole only where autograd is off."""
    with torch.inference_mode(), recorder:
        info(sample.input, *sample.args, **sample.kwargs)
    with recorder:
        results = tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
        for result in (x for x in results if getattr(x, "requires_grad", False)):
            result.backward(torch.randn_like(result), retain_graph=True)


def _trace(names, per_info):
    from torch.testing._internal.common_methods_invocations import op_db

    recorder = _Recorder(names)
    for info in op_db:
        kinds = [d for d in (torch.float32, torch.int64) if d in info.supported_dtypes("cpu")]
        for dtype in kinds[: 1 if per_info else 2]:
            grad = info.supports_autograd and dtype.is_floating_point
            samples = info.sample_inputs_func(info, "cpu", dtype, grad)
            for sample in itertools.islice(samples, per_info):
                try:
                    _run(info, sample, recorder)
                except (AssertionError, RuntimeError, TypeError, IndexError):
                    continue  # Some samples have no derivative, or need a GPU.
    return recorder.calls.values()


def record(names, per_info=None, per_op=None):
    """Maps each of `names` to distinct calls: all, or the `per_op` with the most dimensions.

    Only the first `per_info` samples of each OpInfo run, if that is given.
    """
    calls = collections.defaultdict(list)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for name, args, kwargs in _trace(names, per_info):
            try:
                call = Call(name, args, kwargs)
                if call.results and sum(x.numel() for x in call.results) <= _MOST_ELEMENTS:
                    calls[name].append(call)
            except (RuntimeError, TypeError, KeyError, IndexError):
                continue  # The sample is an error, or has an argument that the IR cannot hold.

    def richness(call):
        return -sum(size > 1 for x in [*call.operands[:1], *call.results[:1]] for size in x.shape)

    return {name: sorted(found, key=richness)[:per_op] for name, found in calls.items()}

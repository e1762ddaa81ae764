"""Every private name of PyTorch that the package uses, apart from those in the runtime.

PyTorch may drop or move any of them, so each is looked up here, where a lack gives one clear error.
"""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

OLDEST_VERSION = "2.11"


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(f"torch.{path}")
    except (ImportError, AttributeError):
        raise ImportError(
            f"autoshard needs torch.{path}, which PyTorch {torch.__version__} does not have: use "
            f"PyTorch {OLDEST_VERSION} or later, with a release of autoshard that is as new as it"
        ) from None


if TYPE_CHECKING:
    import torch.utils._pytree as pytree
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    pytree = _find("utils._pytree")
    FakeTensor = _find("_subclasses.fake_tensor.FakeTensor")
    FakeTensorMode = _find("_subclasses.fake_tensor.FakeTensorMode")
    TorchDispatchMode = _find("utils._python_dispatch.TorchDispatchMode")

__all__ = ["FakeTensor", "FakeTensorMode", "TorchDispatchMode", "pytree"]

# The dispatcher.
OpOverload = _find("_ops.OpOverload")
CustomOpDef = _find("_library.custom_ops.CustomOpDef")
DispatchKey = _find("_C.DispatchKey")
DispatchKeySet = _find("_C.DispatchKeySet")
parse_dispatch_key = _find("_C._dispatch_key_parse")
dispatch_keys = _find("_C._dispatch_keys")
has_kernel = _find("_C._dispatch_has_kernel_for_dispatch_key")
list_op_names = _find("_C._dispatch_get_all_op_names")
list_kernels = _find("_C._dispatch_get_registrations_for_dispatch_key")
including_key = _find("_C._IncludeDispatchKeyGuard")
excluding_keys = _find("_C._ExcludeDispatchKeyGuard")
setting_key_excluded = _find("_C._SetExcludeDispatchKeyGuard")
higher_order_ops = _find("_ops._higher_order_ops")
KEYS_THAT_HIGHER_ORDER_OPS_SKIP = _find("_ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS")
scoped_library = _find("library._scoped_library")
count_modes = _find("_C._len_torch_dispatch_stack")
get_mode = _find("_C._get_dispatch_stack_at")
without_modes = _find("utils._python_dispatch._disable_current_modes")
without_python_dispatch = _find("_C._DisableTorchDispatch")
without_autocast = _find("_C._DisableAutocast")
no_torch_function = _find("_C._disabled_torch_function_impl")

# Tensors and their memory.
TensorBase = _find("_C.TensorBase")
make_subclass = _find("Tensor._make_subclass")
make_wrapper_subclass = _find("Tensor._make_wrapper_subclass")
swap_tensor_impl = _find("_C._swap_tensor_impl")
set_conj = _find("_C._set_conj")
set_neg = _find("_C._set_neg")
has_storage = _find("_C._has_storage")
storage_address = _find("_C._storage_address")
storage_from_pointer = _find("_C._construct_storage_from_data_pointer")
forbid_writes = _find("_C._set_throw_on_mutable_data_ptr")
# Before 2.14, only builds for CUDA have it.
set_access_error = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)

# Autograd.
engine = _find("autograd.Variable._execution_engine")
current_node = _find("_C._current_autograd_node")
current_graph_task = _find("_C._current_graph_task_id")
keeps_graph = _find("_C._autograd._get_current_graph_task_keep_graph")
next_node_number = _find("_C._autograd._get_sequence_nr")
top_saved_tensor_hooks = _find("_C._autograd._top_saved_tensors_default_hooks")
push_saved_tensor_hooks = _find("_C._autograd._push_saved_tensors_default_hooks")
pop_saved_tensor_hooks = _find("_C._autograd._pop_saved_tensors_default_hooks")
is_forward_grad_enabled = _find("_C._is_fwd_grad_enabled")
is_under_transform = _find("_C._are_functorch_transforms_active")
replaying_views = _find("autograd.grad_mode._force_original_view_tracking")
checkpoint_checks = _find("utils.checkpoint._allowed_determinism_checks_to_fns")

# The profiler.
is_profiling = _find("_C._autograd._profiler_enabled")
show_ops_to_profiler = _find("_C._autograd._enable_record_function")

# Functionalization.
enable_functionalization = _find("_enable_functionalization")
disable_functionalization = _find("_disable_functionalization")
to_functional = _find("_to_functional_tensor")
from_functional = _find("_from_functional_tensor")
sync_functional = _find("_functionalize_sync")

# Fake tensors and symbols.
is_fake = _find("_subclasses.fake_tensor.is_fake")
NO_FAKE_RULE = (
    _find("_subclasses.fake_tensor.UnsupportedOperatorException"),
    _find("_subclasses.fake_tensor.DynamicOutputShapeException"),
    _find("_subclasses.fake_tensor.DataDependentOutputException"),
)
interpret_sympy = _find("utils._sympy.interp.sympy_interp")
PythonArithmetic = _find("utils._sympy.reference.PythonReferenceAnalysis")

# Compilers and kernels.
without_dynamo: Callable[[Callable[..., Any]], Callable[..., Any]] = _find(
    "_compile._disable_dynamo"
)
claiming_to_export = _find("_export.utils._compiling_state_context")
choose_attention_kernel = _find("_fused_sdp_choice")
get_mkldnn_enabled = _find("_C._get_mkldnn_enabled")
set_mkldnn_enabled = _find("_C._set_mkldnn_enabled")
get_cudnn_enabled = _find("_C._get_cudnn_enabled")
set_cudnn_enabled = _find("_C._set_cudnn_enabled")
foreach_mul_ = _find("_foreach_mul_")
get_total_norm = _find("nn.utils.clip_grad._get_total_norm")


# What the package uses of tensors, modules and ops through their attributes.
for _name in (
    "Tensor._backward_hooks",
    "Tensor._post_accumulate_grad_hooks",
    "Tensor._use_count",
    "Tensor._version",
    "UntypedStorage._cdata",
    "nn.Module._call_impl",
    "nn.Module._compiled_call_impl",
    "nn.Module._register_load_state_dict_pre_hook",
    "ops.aten.mm.default._op_dk",
    "ops.aten.mm.default._overloadname",
    "ops.aten.mm.default._schema",
    "_C._functions.AccumulateGrad._sequence_nr",
    "_C._functions.AccumulateGrad._set_sequence_nr",
    "distributed.ProcessGroup._get_backend",
    "distributed.tensor.DTensor._local_tensor",
    "distributed.tensor.DTensor._op_dispatcher._custom_op_handlers",
    "distributed.tensor.DTensor._spec",
):
    _find(_name)

"""Runs a model's own initialisers while only one of its tensors is whole.

Every tensor is replaced by a CPU tensor whose storage has been freed. When an op uses one, it gets
its storage back, and the one before it is cut down to this rank's shard. If that one is used again,
it is gathered. Initialisers thus run once, on real data, and every rank draws the same numbers.

Most initialisers only fill a tensor element by element. On a large one those ops are put off, and
each rank then runs them for its own shard alone.
"""

import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from .. import _torch
from .._shards import check_peers, list_names
from .._torch import TorchDispatchMode, pytree
from . import fills
from .stored import Stored, is_deferred

_ALIASING = torch.ops.aten.detach.default, torch.ops.aten.alias.default  # They read nothing.


class _Page:
    """Stands in for a stored tensor. Writes are kept only if that has no values yet."""

    def __init__(self, stored: Stored, wanted: bool) -> None:
        self.stored = stored
        self.wanted = wanted
        self.written = False
        self.steps: list[fills.Step] = []  # If there are any, they give all of its values.
        self.whole = torch.empty(stored.original.shape, dtype=stored.original.dtype, device="cpu")
        self.storage = self.whole.untyped_storage()
        self.tensor = self.whole.detach()
        if stored.is_parameter:
            self.tensor = nn.Parameter(self.tensor, stored.original.requires_grad)
        self.storage.resize_(0)

    def load(self, mesh: DeviceMesh) -> None:
        stored, whole = self.stored, self.whole
        self.storage.resize_(whole.nbytes)
        if self.steps:
            fills.fill(whole, tuple(slice(0, n) for n in whole.shape), whole.shape, self.steps)
            self.steps = []
        elif stored.layout is not None and stored.local is not None:
            check_peers(mesh)
            stored.layout.gather(stored.local, whole)
        elif not is_deferred(stored.original) and not isinstance(stored.original, DTensor):
            whole.copy_(stored.original)
        else:
            # NaN survives in whatever the initialisers miss, or compute from what they missed.
            whole.fill_(torch.nan if whole.is_floating_point() or whole.is_complex() else 0)

    def evict(self) -> None:
        if self.wanted and self.stored.layout is not None:
            self.stored.local = self.stored.layout.take(self.whole)
        self.storage.resize_(0)

    def can_put_off(self, func: Any, x: torch.Tensor) -> bool:
        whole = self.whole
        is_all = (x.shape, x.stride(), x.dtype) == (whole.shape, whole.stride(), whole.dtype)
        is_large = whole.numel() > fills.TILE_ELEMENTS
        return is_all and is_large and (bool(self.steps) or fills.overwrites(func))

    def finish(self) -> None:
        layout = self.stored.layout
        if self.steps and self.wanted and layout is not None:
            self.stored.local = layout.empty(self.whole.dtype)
            fills.fill(self.stored.local, layout.index(), layout.shape, self.steps)

    def is_complete(self) -> bool:
        local = self.stored.local
        return self.whole.numel() == 0 or (
            self.written and local is not None and not local.isnan().any()
        )


class _Pager(TorchDispatchMode):
    """Makes the tensors of each op whole, and no others."""

    def __init__(self, mesh: DeviceMesh) -> None:
        super().__init__()
        self._mesh = mesh
        self._pages: dict[torch.UntypedStorage, _Page] = {}
        self._resident: list[_Page] = []

    def add(self, stored: Stored, wanted: bool) -> _Page:
        with _torch.without_modes():
            page = _Page(stored, wanted)
        self._pages[page.storage] = page
        return page

    def find(self, values: Any) -> list[_Page]:
        tensors = [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]
        storages = dict.fromkeys(x.untyped_storage() for x in tensors if x.layout == torch.strided)
        return [self._pages[storage] for storage in storages if storage in self._pages]

    def keep_only(self, pages: list[_Page]) -> None:
        if pages == self._resident:
            return
        with _torch.without_modes():
            for page in self._resident:
                if page not in pages:
                    page.evict()
            for page in pages:
                if page not in self._resident:
                    page.load(self._mesh)
        self._resident = pages

    def _put_off(self, page: _Page, step: fills.Step, x: torch.Tensor) -> torch.Tensor:
        if page in self._resident:
            self._resident = [other for other in self._resident if other is not page]
            page.storage.resize_(0)
        page.steps = [step] if fills.overwrites(step.func) else [*page.steps, step]
        page.written = True
        return x

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        pages = self.find((args, kwargs))
        if (
            pages
            and fills.is_elementwise(func, args, kwargs)
            and pages[0].can_put_off(func, args[0])
        ):
            return self._put_off(pages[0], fills.make_step(func, args, kwargs), args[0])
        if pages and func not in _ALIASING:
            self.keep_only(pages)
            for position, formal in enumerate(func._schema.arguments):
                if formal.alias_info is not None and formal.alias_info.is_write:
                    actual = args[position] if position < len(args) else kwargs.get(formal.name)
                    for page in self.find(actual):
                        page.written = True
        return func(*args, **kwargs)


class _DirectAccess(TorchFunctionMode):
    """Covers the methods that reach a tensor's memory without dispatching an op."""

    def __init__(self, pager: _Pager) -> None:
        super().__init__()
        self._pager = pager

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("tolist", "__repr__", "__deepcopy__") and (pages := self._pager.find(args)):
            self._pager.keep_only(pages)
        if name in ("numpy", "__array__", "__dlpack__", "data_ptr") and self._pager.find(args):
            raise RuntimeError(
                f"an initialiser called {name}() on a tensor of the model; use copy_() to write it"
            )
        return func(*args, **(kwargs or {}))


def _method(module: nn.Module, required: int, *names: str) -> Callable[..., Any] | None:
    """Returns the first of the named methods that requires this many arguments."""
    for name in names:
        if inspect.ismethod(method := getattr(module, name, None)):
            formals = inspect.signature(method).parameters.values()
            named = [p for p in formals if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            if sum(p.default is p.empty for p in named) == required:
                return method
    return None


class _Walk:
    """Calls the initialisers of a model, children first."""

    def __init__(self, pager: _Pager, pages: Sequence[_Page], seed: int) -> None:
        self._pager = pager
        self._seed = seed
        self._seen: set[nn.Module] = set()
        self._owned: dict[nn.Module, list[tuple[str, _Page]]] = {}
        for page in pages:
            for module, key in page.stored.slots:
                self._owned.setdefault(module, []).append((key, page))

    def visit(self, module: nn.Module, path: str, inherited: Callable[..., Any] | None) -> None:
        below = [page for child in module.modules() for _, page in self._owned.get(child, [])]
        if module in self._seen or not any(page.wanted for page in below):
            return
        self._seen.add(module)
        init_weights = _method(module, 1, "_init_weights") or inherited
        for name, child in module.named_children():
            self.visit(child, f"{path}.{name}", init_weights)
        # A seed for each module makes its values independent of which other modules are real.
        torch.default_generator.manual_seed(zlib.crc32(path.encode(), self._seed))
        with self._first_owner_wins(module):
            self._initialize(module, init_weights)

    def _initialize(self, module: nn.Module, init_weights: Callable[..., Any] | None) -> None:
        if init_weights:
            self._call(module, init_weights, module)
            if all(page.written for _, page in self._owned.get(module, [])):
                return
        reset = _method(module, 0, "reset_parameters", "_reset_parameters")
        if reset:
            self._call(module, reset)
        if init_weights and reset:
            self._call(module, init_weights, module)
        if not init_weights and (method := _method(module, 0, "init_weights", "_init_weights")):
            self._call(module, method)

    def _call(self, module: nn.Module, initializer: Callable[..., Any], *args: Any) -> None:
        """Calls an initialiser, and takes over the tensors that it assigned instead of writing."""
        initializer(*args)
        for child in module.modules():
            for key, page in self._owned.get(child, []):
                tensor = getattr(child, key)
                if tensor is page.tensor and tensor.untyped_storage() is page.storage:
                    continue
                if tensor.shape != page.whole.shape:
                    name = page.stored.names[0]
                    raise ValueError(f"an initialiser changed the shape of '{name}'")
                page.whole.copy_(tensor)
                page.tensor.data = page.whole
                setattr(child, key, page.tensor)

    @contextmanager
    def _first_owner_wins(self, module: nn.Module) -> Iterator[None]:
        """Hides the tied tensors that another owner has initialised."""
        owned = self._owned.get(module, [])
        before = list(owned)
        for position, (key, page) in enumerate(before):
            if page.written and page.stored.slots[0][0] is not module:
                scratch = self._pager.add(page.stored, wanted=False)
                owned[position] = key, scratch
                setattr(module, key, scratch.tensor)
        yield
        owned[:] = before
        for key, page in before:
            setattr(module, key, page.tensor)


def run_initializers(
    model: nn.Module, tensors: Sequence[Stored], mesh: DeviceMesh, seed: int
) -> None:
    """Gives a shard to each tensor that has a layout and no values. The model is left as it was."""
    pager = _Pager(mesh)
    pages = [pager.add(x, wanted=x.layout is not None and x.local is None) for x in tensors]
    try:
        for page in pages:
            page.stored.install(page.tensor)
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), _DirectAccess(pager), pager:
            _Walk(pager, pages, seed).visit(model, "", None)
        pager.keep_only([])
        for page in pages:
            page.finish()
    finally:
        for stored in tensors:
            stored.install(stored.original)
    if missed := [page.stored.names[0] for page in pages if page.wanted and not page.is_complete()]:
        raise ValueError(
            f"nothing initialises all of {list_names(missed)}: give its module a "
            "reset_parameters method, create it on a real device, or load it from a checkpoint"
        )

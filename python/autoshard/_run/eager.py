"""Runs a call as PyTorch would, with the parameters gathered one block at a time."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._record.lazy import Lazy, keep_copies
from .._record.recorder import outside
from .._record.structure import list_tensors, replace_tensors
from .outputs import OutputPlacements
from .state import State
from .weights import Weights


def run_eagerly(
    state: State, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Each rank's call is its own, and the ranks' gradients are averaged."""

    def make_whole(x: Any) -> Any:
        return x.full_tensor() if isinstance(x, DTensor) else x

    with calling(state):
        weights = Weights(state.transfers, state.blocks)
        with state.standing_in(weights):
            output = function(
                *map(make_whole, args), **{k: make_whole(x) for k, x in kwargs.items()}
            )
        return finish_eagerly(state, weights, output)


@contextlib.contextmanager
def calling(state: State) -> Iterator[None]:
    """An error in here is raised on every rank."""
    transfers = state.transfers
    transfers.calls += 1
    try:
        yield
    except Exception as error:
        transfers.grid.report(error)
        if "mixed torch.Tensor and DTensor" not in str(error):
            raise
        raise TypeError(
            "the model uses a DTensor that is neither an argument nor a parameter of its modules: "
            "read a parameter from its module at each call, and keep no other reference to it; "
            "give any other DTensor as its full_tensor()"
        ) from error
    finally:
        transfers.calls -= 1
        transfers.release()


def finish_eagerly(
    state: State,
    weights: Weights,
    output: Any,
    placements: OutputPlacements | None = None,
    was_checkpointed: bool = False,
) -> Any:
    """With `placements`, each rank has computed the whole batch, and their outputs must agree."""
    transfers = state.transfers
    with outside():
        weights.keep_assignments()
        keep_copies(0)
    output = replace_tensors(output, lambda _, x: x.clone() if type(x) is Lazy else x)
    tensors = [x for _, x in list_tensors(output) if not isinstance(x, DTensor)]
    was_checkpointed = was_checkpointed or any(x.was_checkpointed for x in weights.members.values())

    def enter_backward(gradients: Any) -> Any:
        transfers.enter_backward()
        # A checkpoint runs the model's code again, and that may read any parameter.
        if was_checkpointed and transfers.in_backward and not state.is_standing_in:
            stack = contextlib.ExitStack()
            stack.enter_context(state.standing_in(Weights(transfers, state.blocks)))
            transfers.enter_backward(stack.close)
        # The user may have added a plain output to a DTensor, such as a penalty on the weights.
        return tuple(x.full_tensor() if isinstance(x, DTensor) else x for x in gradients)

    for node in {x.grad_fn for x in tensors}:
        if node is not None:
            node.register_prehook(enter_backward)
    transfers.finish_forward(tensors if placements else ())
    if placements is None:
        return output
    placed: dict[int, torch.Tensor] = {}
    return replace_tensors(
        output,
        lambda path, x: (
            placed[id(x)]
            if id(x) in placed
            else placed.setdefault(id(x), placements.apply(path, x))
        ),
    )

"""Makes gloo pass for NCCL, so that the runtime takes the transport that it has on GPUs."""

import types

import torch.distributed as dist


def all_gather(slots, sent, group, async_op):
    """Unlike gloo's, NCCL's takes slots of unequal lengths, and broadcasts each."""
    slots[group.rank()].copy_(sent)
    works = [
        dist.broadcast(x, group=group, async_op=True, group_src=i) for i, x in enumerate(slots)
    ]
    return types.SimpleNamespace(wait=lambda: [work.wait() for work in works])


def imitate(monkeypatch):
    monkeypatch.setattr(dist, "get_backend_config", lambda group=None: "cpu:nccl")
    monkeypatch.setattr(dist, "all_gather", all_gather)
    monkeypatch.setattr(dist.ProcessGroup, "send", None)  # Sends are not priced.

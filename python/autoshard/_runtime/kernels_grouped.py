"""The local form of a grouped matrix product, on PyTorch's kernel. The offsets stay on the device.

That kernel's first run starts at 0, it needs aligned rows, and it leaves garbage after the last
run. A shard's runs may start anywhere, and a partial sum needs zeros outside them.
"""

import torch

from .kernels import aten

_KERNEL_DTYPES = torch.bfloat16, torch.float16, torch.float32


def grouped_mm(
    self: torch.Tensor,
    mat2: torch.Tensor,
    offs: torch.Tensor | None = None,
    *,
    bias: None = None,
    out_dtype: torch.dtype | None = None,
    group_offset: int = 0,
    group_count: int = 0,
    run_offset: int = 0,
) -> torch.Tensor:
    """Multiplies the local groups. The dimension that `offs` cuts starts at `run_offset`."""
    dtype = out_dtype or self.dtype
    if offs is None:
        return torch.bmm(self, mat2).to(dtype)
    is_stacked = self.dim() == mat2.dim()
    if not (self.numel() and mat2.numel() and group_count):
        shape = *[group_count] * is_stacked, self.shape[-2], mat2.shape[-1]
        return self.new_zeros(shape, dtype=dtype)
    # Only runs of whole rows may have any length, so `rows` has the dimension that is cut first.
    rows, other = (self.mT, mat2) if is_stacked else (self, mat2)
    if self.dim() == 3:
        rows, other = mat2.mT, self.mT
    edges = torch.nn.functional.pad(offs, (1, 0))[group_offset : group_offset + group_count + 1]
    edges = (edges - run_offset).clamp(0, len(rows))
    ends, positions = (edges[1:] - edges[0]).int(), torch.arange(len(rows), device=rows.device)

    def shift(x: torch.Tensor, distance: torch.Tensor) -> torch.Tensor:
        return x.index_select(0, (positions + distance) % len(rows)) if group_offset else x

    rows = _with_aligned_rows(shift(rows, edges[0]))
    if is_stacked:
        return _multiply_runs(rows.mT, _with_aligned_rows(shift(other, edges[0])), ends).to(dtype)
    other = _with_aligned_rows(other.mT).mT if other.stride(1) == 1 else _with_aligned_rows(other)
    out = shift(_multiply_runs(rows, other, ends), -edges[0])
    out.masked_fill_(((positions < edges[0]) | (positions >= edges[-1])).unsqueeze(1), 0)
    return (out.mT.contiguous() if self.dim() == 3 else out).to(dtype)


def _with_aligned_rows(x: torch.Tensor) -> torch.Tensor:
    """Each row must start on a multiple of 16 bytes."""
    unit, width = max(16 // x.itemsize, 1), x.shape[-1]
    starts = x.storage_offset(), *x.stride()[:-1]
    if x.stride(-1) == 1 and x.stride(-2) >= width and not any(n % unit for n in starts):
        return x
    return x.new_empty((*x.shape[:-1], width + -width % unit))[..., :width].copy_(x)


def _multiply_runs(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    if a.dtype in _KERNEL_DTYPES:
        result: torch.Tensor = aten._grouped_mm(a, b, ends)
        return result
    # Each group multiplies all the rows, with zeros for those of the others.
    positions = torch.arange(len(b if b.dim() == 2 else a), device=a.device, dtype=ends.dtype)
    owners = torch.searchsorted(ends, positions, right=True).unsqueeze(1)
    masks = (owners == group for group in range(len(ends)))
    if b.dim() == 2:
        return torch.stack([a.where(mask.mT, 0) @ b.where(mask, 0) for mask in masks])
    out = a.new_zeros((len(a), b.shape[2]))
    for mask, matrix in zip(masks, b, strict=True):
        out = torch.where(mask, a @ matrix, out)
    return out

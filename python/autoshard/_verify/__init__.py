"""Checks per-rank programs against PyTorch."""

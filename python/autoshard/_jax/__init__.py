"""Lowers a step of JAX, has it planned, and runs the per-rank program."""

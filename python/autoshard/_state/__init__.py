"""Initialises, saves, loads and clips the tensors of a sharded model."""

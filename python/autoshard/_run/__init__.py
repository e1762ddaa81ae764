"""Runs a model's calls as per-rank programs."""

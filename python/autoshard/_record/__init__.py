"""Runs a model's Python on tensors that have no values, and writes its ops on a tape."""

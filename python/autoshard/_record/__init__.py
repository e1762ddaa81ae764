"""Gets a graph out of a model."""

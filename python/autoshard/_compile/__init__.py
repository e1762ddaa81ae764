"""Runs the compiler on a graph."""

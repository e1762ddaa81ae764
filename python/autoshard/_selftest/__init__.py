"""Checks numbers, time and memory on the hardware that it is launched on."""

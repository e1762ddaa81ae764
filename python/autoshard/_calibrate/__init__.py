"""Measures the machine for `python -m autoshard calibrate`."""

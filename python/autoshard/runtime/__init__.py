"""What an emitted program needs in order to run.

The compiler pastes mesh.py, kernels.py and launch.py, in that order, into every program, and drops
the lines that start with `from .`. So the three files share one namespace, keep each relative
import on one line and depend on nothing but PyTorch.
"""

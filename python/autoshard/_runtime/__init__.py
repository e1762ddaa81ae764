"""What an emitted program needs in order to run.

The compiler pastes the files of this package, from placement.py to launch.py, into every program,
and drops the lines that start with `from .`. So the files share one namespace, keep each relative
import on one line and depend on nothing but PyTorch.
"""

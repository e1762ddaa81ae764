"""Fixtures shared by the end-to-end tests."""

import functools
import os

import models
import pytest
import torch

# Ranks are forked from this process, which is safe only if PyTorch has started no threads.
torch.set_num_threads(1)
# The first backward pass starts a thread for each GPU. In a CUDA build, tracing makes some up.
torch.ones((), requires_grad=True).backward()
# Each test compiles for itself, and leaves nothing in the home folder.
os.environ["AUTOSHARD_CACHE"] = "off"


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """Maps one of models.NAMES, such as "gpt2.train", to the path of its archive."""
    folder = tmp_path_factory.mktemp("archives")

    @functools.cache
    def save(name):
        path = folder / f"{name}.pt2"
        models.save(name, path)
        return path

    return save

"""A second launch finds its programs on disk, unless something that decides them has changed."""

import concurrent.futures
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from sharding import assert_same_step, count_calls, on_mesh, shard
from torch.distributed.device_mesh import init_device_mesh

from autoshard._compile import cache, planning
from autoshard._compile.compiler import find_compiler

SOURCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(6, 10)

    def forward(self, x):
        return self.up(x).tanh().sum() * 2
"""


def load_model(path, source):
    path.write_text(source)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("model", path))
    exec(compile(source, path, "exec"), vars(module))
    return module.Model()


def check_launches(mesh, folder):
    os.environ["AUTOSHARD_CACHE"] = str(folder / "cache")
    runs = count_calls(planning, "_run_passes")

    def compiles(source=SOURCE, mesh=mesh, **options):
        """Launches a job whose lengths vary, and checks its numbers."""
        model, before = load_model(folder / "model.py", source), len(runs)
        sharded = shard(model, (torch.randn(4, 5, 6),), mesh, **options)
        for length in 5, 7, 3:
            assert_same_step(sharded, model, torch.randn(4, length, 6))
        count = [len(runs) - before]
        dist.broadcast_object_list(count)
        return count[0]

    assert [compiles(), compiles()] == [2, 0]
    assert compiles(SOURCE.replace("tanh", "sin")) == 2
    assert compiles(SOURCE.replace("* 2", "* 3")) == 2
    assert compiles(mesh=init_device_mesh("cpu", (2,), mesh_dim_names=("y",))) == 2
    assert compiles(memory_limit="1GiB") == 2

    cluster = folder / "cluster.xml"
    for size, expected in (8, 2), (8, 0), (9, 2):
        cluster.write_text(
            f'<cluster version="2" preset="cpu"><memory size="{size}GiB"/></cluster>'
        )
        assert compiles(cluster=cluster) == expected

    for entry in (folder / "cache").glob("*"):
        entry.write_bytes(entry.read_bytes().replace(b"tanh", b"sinh"))
    assert [compiles(), compiles()] == [2, 0]

    os.environ["AUTOSHARD_CACHE"] = "off"
    assert compiles() == 2


@on_mesh(x=2)
def test_what_decides_a_program_misses_the_cache(mesh):
    with tempfile.TemporaryDirectory() as folder:
        check_launches(mesh, Path(folder))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSHARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_another_build_of_the_compiler_misses(folder, tmp_path, monkeypatch):
    archive = tmp_path / "model.pt2"
    archive.write_text("graph")
    first = cache.find_entry(archive, [])
    assert first.parent == folder
    assert cache.find_entry(archive, []) == first
    monkeypatch.setenv("AUTOSHARD_OPT", shutil.copy(find_compiler(), tmp_path))
    assert cache.find_entry(archive, []) != first


def test_the_folder_is_the_usual_one(monkeypatch):
    monkeypatch.delenv("AUTOSHARD_CACHE")
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_CACHE_HOME", "/scratch")
    assert cache.find_folder() == Path("/scratch/autoshard/programs")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.find_folder() == Path("/home/me/.cache/autoshard/programs")


def test_an_entry_that_is_cut_short_or_misplaced_is_a_miss(folder):
    entry, other = folder / "a.entry", folder / "b.entry"
    cache.write_entry(entry, ["text", {"step": 1.5}])
    assert cache.read_entry(entry) == ["text", {"step": 1.5}]
    content = entry.read_bytes()
    other.write_bytes(content)
    assert cache.read_entry(other) is None
    for length in range(len(content)):
        entry.write_bytes(content[:length])
        assert cache.read_entry(entry) is None


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    cache.write_entry(folder / "a.entry", 1)
    assert cache.read_entry(folder / "a.entry") is None


def test_what_was_used_longest_ago_goes_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3500)
    for age, name in enumerate(("draft-of-a-killed-job", "read", "unread")):
        cache.write_entry(folder / f"{name}.entry", "x" * 1000)
        os.utime(folder / f"{name}.entry", (age, age))
    (folder / "notes.txt").write_text("not ours" * 1000)
    cache.read_entry(folder / "read.entry")
    cache.write_entry(folder / "new.entry", "x" * 2000)
    assert sorted(os.listdir(folder)) == ["new.entry", "notes.txt", "read.entry"]


def test_jobs_that_share_an_entry_always_read_a_whole_one(folder):
    def job(letter):
        for _ in range(30):
            cache.write_entry(folder / "a.entry", letter * 200_000)
            read = cache.read_entry(folder / "a.entry")
            assert read == read[0] * 200_000

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(job, "abcd"))
    assert os.listdir(folder) == ["a.entry"]

"""Archives as people have them, and files that are something else."""

import gzip
import io
import os
import subprocess
import zipfile

import models
import pytest
import safetensors.torch
import torch
from torch.export.pt2_archive._package import package_pt2

from autoshard._compile.compiler import CompilerError, find_compiler, run_compiler

OPTIONS = ["--mesh=x=2", "--random-plan=1", "--emit=python"]


def compile_file(path):
    return run_compiler(path, OPTIONS)[0]


def read_entries(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def write_entries(path, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, data in entries.items():
            file.writestr(name, data)
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("folder", ["", "other/"])
def test_recompressed(archive, tmp_path, compression, folder):
    entries = read_entries(archive("mlp.train"))
    moved = {folder + name.partition("/")[2]: data for name, data in sorted(entries.items())}
    extras = {"__MACOSX/models/._model.json": b"", f"{folder}models/": b""}
    path = write_entries(tmp_path / "m.pt2", {**extras, **moved}, compression)
    assert compile_file(path) == compile_file(archive("mlp.train"))


def test_exported_on_cuda(archive, tmp_path):
    cpu, cuda = b'"type": "cpu", "index": null', b'"type": "cuda", "index": 3'
    entries = read_entries(archive("causal.train"))
    moved = {name: data.replace(cpu, cuda) for name, data in entries.items()}
    assert moved != entries
    path = write_entries(tmp_path / "m.pt2", moved)
    assert compile_file(path) == compile_file(archive("causal.train"))


def test_a_model_of_another_name(tmp_path):
    program = torch.export.export(*models.build("mlp"))
    torch.export.save(program, tmp_path / "plain.pt2")
    package_pt2(tmp_path / "one.pt2", exported_programs={"encoder": program})
    package_pt2(tmp_path / "two.pt2", exported_programs={"encoder": program, "decoder": program})
    assert compile_file(tmp_path / "one.pt2") == compile_file(tmp_path / "plain.pt2")
    with pytest.raises(CompilerError, match="holds 2 models"):
        compile_file(tmp_path / "two.pt2")


def test_weights_past_4_gib_are_not_read(archive, tmp_path):
    entries, size = read_entries(archive("mlp.train")), 5 << 30
    weight = next(name for name in entries if name.endswith("weight_0"))
    del entries[weight]
    path = tmp_path / "large.pt2"
    with zipfile.ZipFile(path, "w") as file:
        # The entry is a hole in the file, and its CRC is wrong.
        file.writestr(weight, b"")
        file.getinfo(weight).file_size = file.getinfo(weight).compress_size = size
        file.start_dir += size
        for name, data in entries.items():
            file.writestr(name, data)
    assert path.stat().st_size > size
    command = [find_compiler(), path, "--quiet", *OPTIONS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.read() == compile_file(archive("mlp.train"))
        usage = os.wait4(process.pid, 0)[2]
    assert usage.ru_maxrss << 10 < size // 2


def saved(**options):
    file = io.BytesIO()
    torch.save(models.Mlp().state_dict(), file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.pt", saved, r"(?s)a torch\.save file.*torch\.export\.save"),
        ("m.pth", lambda: saved(_use_new_zipfile_serialization=False), r"a torch\.save file"),
        ("m.onnx", lambda: b"\x08\x0a\x12\x07pytorch\x1a\x062.14.1", r"(?s)ONNX.*export\.save"),
        ("m.safetensors", lambda: safetensors.torch.save({"w": torch.ones(2)}), "a safetensors"),
        ("m.pt2.gz", lambda: gzip.compress(saved()), "unpack it first"),
    ],
)
def test_other_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(CompilerError, match=message) as caught:
        compile_file(tmp_path / name)
    assert caught.value.status == 1

"""The recipe of docs/jax.md runs as written."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_recipe_of_the_manual_runs_without_pytorch(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.DOTALL)
    script, commands, shown = (
        "".join(text for language, text in blocks if language == kind)
        for kind in ("python", "sh", "text")
    )
    (tmp_path / "train.py").write_text(f"import sys\nsys.modules['torch'] = None\n{script}")
    output = subprocess.check_output(
        ["bash", "-ec", commands], cwd=tmp_path, text=True, timeout=600
    )
    assert re.sub(r"\d", "0", output) == re.sub(r"\d", "0", shown)
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2
    assert "stablehlo.all_" in (tmp_path / "rank.mlir").read_text()

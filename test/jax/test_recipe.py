"""The recipe of docs/jax.md runs as written."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_recipe_of_the_manual_runs_without_pytorch(tmp_path):
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.DOTALL)
    script = "".join(text for language, text in blocks if language == "python")
    (tmp_path / "train.py").write_text(f"import sys\nsys.modules['torch'] = None\n{script}")
    commands = "".join(text for language, text in blocks if language == "sh")
    output = subprocess.check_output(
        ["bash", "-ec", f"python train.py\n{commands}"], cwd=tmp_path, text=True, timeout=600
    )
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2
    assert "stablehlo.all_" in (tmp_path / "rank.mlir").read_text()

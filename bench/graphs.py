"""Builds the benchmarks' full-size graphs: scripts/python bench/graphs.py [GRAPH ...].

Each is a training step of a Transformers model in bfloat16. It is traced on the meta device, so it
needs no weights and no download. The archives stay in build/graphs until that folder is deleted.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).resolve().parent.parent / "build" / "graphs"


def _llama(layers: int, width: int, hidden: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "vocab_size": 128256,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": width // 128,
        "num_key_value_heads": 8,
    }


def _mixtral(layers: int, hidden: int, vocabulary: int) -> dict[str, Any]:
    sizes = {**_llama(layers, 6144, hidden), "vocab_size": vocabulary}
    return {**sizes, "model_type": "mixtral", "experts_implementation": "grouped_mm"}


# Transformers' defaults have the published sizes of GPT-2 and DeepSeek-V3.
GPT2 = {"model_type": "gpt2", "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
DEEPSEEK_V3 = {"model_type": "deepseek_v3", "experts_implementation": "grouped_mm"}
LLAMA_8B = _llama(32, 4096, 14336)
LLAMA_70B = _llama(80, 8192, 28672)
LLAMA_405B = _llama(126, 16384, 53248)
NEMOTRON_340B = {
    **_llama(96, 18432, 73728),
    "model_type": "nemotron",
    "vocab_size": 256000,
    "num_attention_heads": 96,
}
GPT_177B = {
    **GPT2,
    "vocab_size": 131072,
    "n_positions": 4096,
    "n_layer": 96,
    "n_embd": 12288,
    "n_head": 96,
    "activation_function": "gelu_pytorch_tanh",
}
MIXTRAL_8X22B = _mixtral(56, 16384, 32768)
GROK_1 = _mixtral(64, 32768, 131072)  # Transformers has no Grok, so this has only its sizes.


class Graph(NamedTuple):
    config: dict[str, Any]
    sequences: int
    length: int


GRAPHS = {
    "gpt2": Graph(GPT2, 64, 1024),
    "llama3-8b": Graph(LLAMA_8B, 16, 8192),
    "llama3-70b": Graph(LLAMA_70B, 16, 8192),
    "llama3-405b": Graph(LLAMA_405B, 16, 8192),
    "deepseek-v3": Graph(DEEPSEEK_V3, 16, 4096),
    # These have the batch of one optimizer step of a published run.
    "llama3-8b-128x8k": Graph(LLAMA_8B, 128, 8192),
    "llama3-70b-128x8k": Graph(LLAMA_70B, 128, 8192),
    "llama3-405b-2048x8k": Graph(LLAMA_405B, 2048, 8192),
    "llama3-405b-128x128k": Graph(LLAMA_405B, 128, 131072),
    "deepseek-v3-8192x4k": Graph(DEEPSEEK_V3, 8192, 4096),
    "nemotron4-340b-64x4k": Graph(NEMOTRON_340B, 64, 4096),
    "gpt-177b-1152x4k": Graph(GPT_177B, 1152, 4096),
    "mixtral-8x22b-256x4k": Graph(MIXTRAL_8X22B, 256, 4096),
    "grok1-1024x8k": Graph(GROK_1, 1024, 8192),
}


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--corpus",
        type=Path,
        default=FOLDER,
        metavar="FOLDER",
        help="holds each graph as NAME.train.pt2; one that is missing is built there",
    )


def archive(name: str, folder: Path) -> Path:
    """Returns the path of the graph's archive, and builds that if it is missing."""
    path = folder / f"{name}.train.pt2"
    if not path.exists():
        if name not in GRAPHS:
            raise SystemExit(f"error: {path} does not exist, and is none of {', '.join(GRAPHS)}")
        print(f"building {path}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part.pt2")
        save(GRAPHS[name], draft)
        draft.replace(path)
    return path


def save(graph: Graph, path: Path) -> None:
    # These take seconds to import, and most runs find their archives built.
    import torch
    import transformers

    import autoshard

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.AutoConfig.for_model(**graph.config)
            self.net = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

        def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> Any:
            return self.net(input_ids=input_ids, labels=labels, use_cache=False).loss

    with torch.device("meta"):
        model = Decoder()
        batch = [torch.empty(graph.sequences, graph.length, dtype=torch.long) for _ in range(2)]
    torch.export.save(autoshard.trace(model, batch), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS), help=", ".join(GRAPHS))
    add_folder_option(parser)
    options = parser.parse_args()
    for name in options.graphs:
        print(archive(name, options.corpus))


if __name__ == "__main__":
    main()

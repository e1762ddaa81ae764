"""Small models for the tests. Sizes are odd where they can be, so that shards come out uneven."""

import torch
from torch import nn
from torch.nn import functional

import autoshard

VOCABULARY = 101


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(14, 40), nn.GELU(), nn.Linear(40, 27), nn.ReLU(), nn.Linear(27, 5)
        )

    def forward(self, x, target=None):
        y = self.layers(x)
        return y if target is None else functional.mse_loss(y, target)


class LanguageModel(nn.Module):
    """Gives a Transformers model plain inputs and one output."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, input_ids, labels=None):
        output = self.net(input_ids=input_ids, labels=labels, use_cache=False)
        return output.logits if labels is None else output.loss


class CausalBlock(nn.Module):
    """Causal attention with 6 query heads and 2 key heads, then a feed-forward layer."""

    def __init__(self, width, head_size=8):
        super().__init__()
        self.head_size = head_size
        self.norm = nn.LayerNorm(width)
        self.wq = nn.Linear(width, 6 * head_size, bias=False)
        self.wk = nn.Linear(width, 2 * head_size, bias=False)
        self.wv = nn.Linear(width, 2 * head_size, bias=False)
        self.wo = nn.Linear(6 * head_size, width, bias=False)
        self.mlp = nn.Sequential(nn.Linear(width, 44), nn.SiLU(), nn.Linear(44, width))

    def forward(self, x):
        normed = self.norm(x)
        q, k, v = (
            w(normed).view(*x.shape[:2], -1, self.head_size).transpose(1, 2)
            for w in (self.wq, self.wk, self.wv)
        )
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.wo(heads.transpose(1, 2).reshape(*x.shape[:2], -1))
        return x + self.mlp(x)


class Causal(nn.Module):
    def __init__(self, width=20):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.Sequential(CausalBlock(width), CausalBlock(width))
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, input_ids, labels=None):
        logits = self.head(self.blocks(self.embed(input_ids)))
        if labels is None:
            return logits
        return functional.cross_entropy(logits.view(-1, VOCABULARY), labels.view(-1))


def _tokens(batch, length):
    input_ids, labels = torch.randint(VOCABULARY, (2, batch, length)).unbind()
    labels[0, : length // 2] = -100  # Shards then count different numbers of labels.
    return input_ids, labels


def _mlp():
    return Mlp(), (torch.randn(10, 14), torch.randn(10, 5))


def _gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=32,
        n_embd=64,
        n_layer=2,
        n_head=4,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
    )
    return _language_model(GPT2LMHeadModel(config))


def _llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=172,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=32,
    )
    return _language_model(LlamaForCausalLM(config))


def _language_model(net):
    # Biases start as 0 and gains as 1, which would hide one that is applied twice.
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return LanguageModel(net), _tokens(8, 16)


def _causal():
    return Causal(), _tokens(3, 10)


_BUILDERS = {"mlp": _mlp, "gpt2": _gpt2, "llama": _llama, "causal": _causal}
NAMES = [name + suffix for name in _BUILDERS for suffix in ("", ".train")]


def build(name):
    """Returns the model and example arguments for one of NAMES, the same every time."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, args = _BUILDERS[name.removesuffix(".train")]()
    return model, args if name.endswith(".train") else args[:1]


def save(name, path):
    """Writes the archive of one of NAMES. A forward pass is PyTorch's, with its composite ops."""
    model, args = build(name)
    trace = autoshard.trace if name.endswith(".train") else torch.export.export
    torch.export.save(trace(model, args), path)

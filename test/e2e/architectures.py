"""Tiny forms of published architectures, each unlike the others. A builder returns a model and the
keyword arguments of a call. Dropout is off, so that a sharded model can be compared with its copy.
"""

import importlib.util
import re

import pytest
import torch
import transformers

TEXT = {"vocab_size": 53, "hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 3}
SEQUENCE_TO_SEQUENCE = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 3 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 20 for side in ("encoder", "decoder")},
    "d_model": 24,
}
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def make(name, **sizes):
    model_class = getattr(transformers, name)
    config = model_class.config_class(**sizes)
    for part in config, *(getattr(config, key) for key in config.sub_configs):
        for key, value in list(vars(part).items() if part else ()):
            if isinstance(value, float) and re.search("drop|jitter|mask_.*prob", key):
                setattr(part, key, 0.0)
    return model_class(config)


def _torchvision(name, **options):
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    from torchvision import models

    return getattr(models, name)(**options)


def _tokens(length=8):
    return torch.randint(3, 53, (3, length))


def _text(length=8, **others):
    ids = _tokens(length)
    return {"input_ids": ids, "labels": ids, **others}


def _images(size):
    return torch.randn(3, 3, size, size)


def _labelled_images(size):
    return {"pixel_values": _images(size), "labels": torch.tensor([0, 1, 1])}


def mamba():
    sizes = {"vocab_size": 53, "hidden_size": 12, "state_size": 4, "num_hidden_layers": 1}
    return make("MambaForCausalLM", **sizes), _text(4, use_cache=False)


def rwkv():
    sizes = {"vocab_size": 53, "hidden_size": 12, "num_hidden_layers": 2, "context_length": 8}
    return make("RwkvForCausalLM", **sizes), _text(3, use_cache=False)


def deberta():
    relative = {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["p2c", "c2p"]}
    return make("DebertaV2ForMaskedLM", **TEXT, **relative, intermediate_size=20), _text()


def longformer():
    model = make("LongformerForMaskedLM", **TEXT, intermediate_size=20, attention_window=4)
    return model, _text()


def fnet():
    sizes = {"vocab_size": 53, "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 20}
    return make("FNetForMaskedLM", **sizes), _text()


def xlnet():
    sizes = {"vocab_size": 53, "d_model": 24, "n_layer": 1, "n_head": 3, "d_inner": 20}
    return make("XLNetLMHeadModel", **sizes), _text(use_mems=False)


def bloom():
    return make("BloomForCausalLM", **TEXT), _text(use_cache=False)


def mixtral():
    sizes = {"intermediate_size": 20, "num_local_experts": 4, "num_key_value_heads": 3}
    return make("MixtralForCausalLM", **TEXT, **sizes), _text()


def whisper():
    sizes = {"vocab_size": 53, "num_mel_bins": 5, "max_source_positions": 6}
    model = make(
        "WhisperForConditionalGeneration",
        **SEQUENCE_TO_SEQUENCE,
        **TOKEN_IDS,
        **sizes,
        decoder_start_token_id=1,
    )
    return model, {"input_features": torch.randn(3, 5, 12), "labels": _tokens(), "use_cache": False}


def wav2vec2():
    front = {"conv_dim": (6, 6), "conv_stride": (3, 2), "conv_kernel": (4, 3)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = make(
        "Wav2Vec2ForSequenceClassification", **TEXT, **front, **positions, intermediate_size=20
    )
    return model, {"input_values": torch.randn(3, 60), "labels": torch.tensor([0, 1, 1])}


def clip():
    tower = {**TEXT, "intermediate_size": 20}
    model = make(
        "CLIPModel",
        text_config={**tower, **TOKEN_IDS},
        vision_config={**tower, "image_size": 8, "patch_size": 4},
        projection_dim=10,
    )
    return model, {"input_ids": _tokens(), "pixel_values": _images(8), "return_loss": True}


def swin():
    sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 6, "window_size": 2}
    model = make("SwinForImageClassification", **sizes, depths=[2, 1], num_heads=[3, 3])
    return model, _labelled_images(16)


def convnext():
    sizes = {"num_stages": 2, "hidden_sizes": [6, 10], "depths": [1, 1]}
    return make("ConvNextV2ForImageClassification", **sizes), _labelled_images(16)


def segformer():
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [6, 12]}
    model = make(
        "SegformerForSemanticSegmentation",
        **stages,
        num_encoder_blocks=2,
        num_attention_heads=[1, 3],
        decoder_hidden_size=10,
    )
    return model, {"pixel_values": _images(16), "labels": torch.randint(2, (3, 16, 16))}


def shufflenet():
    sizes = {"stages_repeats": [2, 1, 1], "stages_out_channels": [6, 8, 12, 16, 10]}
    return _torchvision("ShuffleNetV2", **sizes, num_classes=5), {"x": _images(64)}


def densenet():
    sizes = {"growth_rate": 3, "block_config": (2, 2), "num_init_features": 6}
    return _torchvision("DenseNet", **sizes, num_classes=5), {"x": _images(32)}


def squeezenet():
    return _torchvision("SqueezeNet", version="1_1", num_classes=5, dropout=0), {"x": _images(40)}


BUILDERS = {
    name: function
    for name, function in list(globals().items())
    if getattr(function, "__module__", None) == __name__ and name[0] != "_" and function is not make
}

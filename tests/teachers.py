"""A tiny sentence encoder with random weights, in a folder laid out as on the Hugging Face Hub."""

import json
import string

import numpy as np
import safetensors.numpy

WORDS = [
    "the",
    "a",
    "cat",
    "dog",
    "bird",
    "fox",
    "horse",
    "sees",
    "likes",
    "hears",
    "it",
    "big",
    "now",
]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *string.ascii_lowercase[1:]]
PIECES += [f"##{letter}" for letter in string.ascii_lowercase]
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": 16,
    "num_attention_heads": 2,
    "pad_token_id": 0,
}
CONFIG |= {"num_hidden_layers": 2, "layer_norm_eps": 1e-12, "max_position_embeddings": 12}


def write_tokenizer(path):
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {
        "max_input_chars_per_word": 100,
        "vocab": {piece: number for number, piece in enumerate(PIECES)},
    }
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "lowercase": True,
    }
    content = {
        "version": "1.0",
        "added_tokens": [],
        "model": model,
        "normalizer": normalizer | {"strip_accents": None},
    }
    content["pre_tokenizer"] = {"type": "BertPreTokenizer"}
    content["post_processor"] = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    content["decoder"] = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    content["truncation"] = {
        "direction": "Right",
        "max_length": 4,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    path.write_text(json.dumps(content))
    return path


def write_teacher(folder, **changes):
    """Returns the weights."""
    folder.mkdir(exist_ok=True)
    write_tokenizer(folder / "tokenizer.json")
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    tables = {"word": len(PIECES), "position": 12, "token_type": 2}
    shapes = {f"embeddings.{table}_embeddings.weight": (rows, 16) for table, rows in tables.items()}
    parts = {f"attention.self.{part}": (16, 16) for part in ("query", "key", "value")}
    parts |= {
        "attention.output.dense": (16, 16),
        "intermediate.dense": (24, 16),
        "output.dense": (16, 24),
    }
    parts |= {"attention.output.LayerNorm": (16,), "output.LayerNorm": (16,)}
    layers = {
        f"encoder.layer.{depth}.{part}": shape
        for depth in range(2)
        for part, shape in parts.items()
    }
    for name, shape in (layers | {"embeddings.LayerNorm": (16,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    weights = {
        name: np.float32(0.2 * random.normal(size=shape) + name.endswith("LayerNorm.weight"))
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return weights

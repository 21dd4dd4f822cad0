"""The synthetic speech that `ctc_decoding.py` decodes. It needs flite, PyTorch and transformers.

Multi30k's English captions are spoken by flite under white noise, and heard by wav2vec2.
"""

import html
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

RECOGNISER = "facebook/wav2vec2-base-960h"
VOICES = ("slt", "rms", "awb")
DECIBELS = 20  # Of the signal over the noise.
UTTERANCES = {"dev": ("val.en", 100), "test": ("test2016.en", 500)}


def captions(file: Path) -> list[str]:
    """As they were written, before the corpus split off their clitics."""
    return [re.sub(r" '(?=\w)", "'", html.unescape(line)) for line in read_lines(file)]


def noisy_speech(text: str, number: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        voice = VOICES[number % len(VOICES)]
        file = Path(folder, "speech.wav")
        subprocess.run(["flite", "-voice", voice, "-t", text, "-o", file], check=True)
        clean = wavfile.read(file)[1].astype(np.float32)
    level = clean.std() / 10 ** (DECIBELS / 20)
    noisy = clean + np.random.default_rng(number).normal(0, level, len(clean))
    return ((noisy - noisy.mean()) / noisy.std()).astype(np.float32)


def write_speech(folder: Path, out: Path) -> None:
    """`out` gets the text to train on, the labels, and log-probabilities with their references."""
    # transformers would import it, and a build for another PyTorch fails then.
    sys.modules["torchvision"] = None  # type: ignore[assignment]
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import Wav2Vec2ForCTC

    held_out = {}
    out.mkdir(parents=True, exist_ok=True)
    for split, (file, count) in UTTERANCES.items():
        spoken = (" ".join(as_spoken(line).split()) for line in captions(folder / file))
        held_out[split] = [line for line in spoken if not re.search(r"\d", line)][:count]
    heard = {line for lines in held_out.values() for line in lines}
    kept = (
        line
        for line in captions(folder / "train.en.gz")
        if " ".join(as_spoken(line).split()) not in heard
    )
    (out / "train.txt").write_text("\n".join(kept) + "\n", encoding="utf-8")
    shutil.copyfile(hf_hub_download(RECOGNISER, "vocab.json"), out / "vocab.json")
    model = Wav2Vec2ForCTC.from_pretrained(RECOGNISER).eval()
    for split, lines in held_out.items():
        with torch.inference_mode():
            speech = (noisy_speech(line, n) for n, line in enumerate(lines))
            logits = (model(torch.tensor(samples)[None]).logits[0] for samples in speech)
            arrays = {f"{split}-{n}": some.log_softmax(-1).numpy() for n, some in enumerate(logits)}
        np.savez(out / f"{split}.npz", allow_pickle=False, **arrays)
        references = (f"{name} {line.upper()}\n" for name, line in zip(arrays, lines, strict=True))
        (out / f"{split}.text").write_text("".join(references), encoding="utf-8")

"""Word vectors by CBOW or skip-gram (Mikolov et al., 2013), of whole words or of their n-grams too.

The keys not set here are listed in jaxlm/config/keys.py.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxlm.config import Setting, base_config, with_preset

PRESETS: dict[str, dict[str, Any]] = {
    "subwords": {"model.subwords": True},
    "reference": {
        "data.min_count": 1,
        "data.paragraphs": True,
        "model.embedding_size": 300,
        "model.shrink_window": False,
        "model.combine": "sum",
        "model.objective": "softmax",
        "model.input_std": 10.0,
        "model.output_range": 0.003,
        "train.epochs": 50,
        "train.batch_size": 64,
        "train.epoch_steps": 1,
        "train.loss_per": "token",
        "train.max_repeats": 0.0,
        "train.accuracy_tokens": None,
        "train.best_by": "accuracy",
        "optim.learning_rate": 0.002,
        "optim.schedule": "constant",
    },
}


def get_config(preset: str = "") -> ConfigDict:
    config = base_config()
    config.task = "cbow"

    data = config.data
    data.tokenizer = "auto"
    data.drop_titles = True  # Leave out WikiText's title lines.
    data.min_count = 5  # Rarer words are left out.
    data.holdout = 0.01  # Held-out text trains no vector, so keep it small.
    # Words that make up more of the text than about this are thinned out; 0 keeps all.
    data.subsample = 1e-3
    # A row is a whole line, padded from itself, and not a stretch of the stream.
    data.paragraphs = False

    model = config.model
    model.embedding_size = 100  # The length of a word's vector.
    model.window = 5  # Context words on each side.
    # Draw each window from 1 to model.window, so that nearer words count for more.
    model.shrink_window = True
    model.combine = "mean"  # mean or sum of the context's vectors.
    # negative_sampling or softmax predict a word from its context, and skipgram does the reverse.
    model.objective = "negative_sampling"
    model.subwords = False  # A word's vector is the mean of its own row and its n-grams' rows.
    model.shortest_ngram = 3  # In characters, with a mark at each end of the word.
    model.longest_ngram = 6  # Likewise.
    # The rows that the n-grams are hashed to. Unset: about one for each, up to two million.
    model.buckets = Setting(None, int)
    model.negatives = 5  # Noise words for each word.
    model.negatives_shared_by = 4  # This many words in a row use the same noise words.
    model.noise_power = 0.75  # A word's chance as noise goes with its count to this power.
    model.input_std = 0.01  # The word vectors start normal, with this deviation.
    model.output_range = 0.0  # The output vectors start uniform within ± this.

    train = config.train
    train.epochs = 5  # Passes over the text.
    train.batch_size = 64  # Rows in a step.
    train.valid_batch_size = 64  # The same for validation.
    train.row_length = 256  # Tokens in a row, before subsampling.
    # For a short text, the batch shrinks until an epoch has this many steps.
    train.epoch_steps = 200
    # Descend the loss per token, per row, or summed over the batch as word2vec does.
    train.loss_per = "batch"
    train.sparse = True  # With plain SGD, update only the rows that a batch touches.
    # A word used more often in one batch moves only as far as this many uses; 0 for no limit.
    # With skip-gram or subwords it is 8.
    train.max_repeats = 32.0
    train.accuracy_tokens = Setting(1000, int)  # Take accuracy on about this many. Unset: on all.
    # The validation figure that picks the best checkpoint: loss or accuracy.
    train.best_by = "loss"
    train.log_every = 100  # Steps between lines of metrics.jsonl.

    optim = config.optim
    optim.name = "sgd"  # Any other optimizer, or momentum, makes the update dense.
    optim.learning_rate = 0.1  # The first rate. With skip-gram or subwords it is 0.2.
    optim.schedule = "trapezoid"  # With the next two keys, straight down to zero.
    optim.warmup = 0.0  # No rise,
    optim.decay_from = 0.0  # and no flat part.
    return with_preset(config, PRESETS, preset)

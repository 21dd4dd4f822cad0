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
    data.holdout = 0.01  # Keep it small, because held-out text does not train the vectors.
    # Randomly drop words whose share of the text is over about this. 0 keeps them all.
    data.subsample = 1e-3
    # Make each row of a batch one whole line, instead of a stretch of the running text.
    data.paragraphs = False

    model = config.model
    model.embedding_size = 100  # The length of a word's vector.
    model.window = 5  # Context words on each side.
    # Draw each window from 1 to model.window, so that nearer words count for more.
    model.shrink_window = True
    model.combine = "mean"  # How the context's vectors are combined: mean or sum.
    # negative_sampling or softmax predict a word from its context, and skipgram does the reverse.
    model.objective = "negative_sampling"
    model.subwords = False  # A word's vector is the mean of its own row and its n-grams' rows.
    # The shortest n-gram, in characters, counting a mark at each end of the word.
    model.shortest_ngram = 3
    model.longest_ngram = 6  # The longest n-gram, in characters.
    # The size of the n-gram hash table. Unset: about the number of n-grams, up to two million.
    model.buckets = Setting(None, int)
    model.negatives = 5  # Negative samples for each word.
    model.negatives_shared_by = 4  # This many consecutive words share their negative samples.
    model.noise_power = 0.75  # Negatives are sampled in proportion to their count to this power.
    model.input_std = 0.01  # The standard deviation of the initial word vectors.
    model.output_range = 0.0  # The output vectors start uniform within ± this.

    train = config.train
    train.epochs = 5  # Passes over the text.
    train.batch_size = 64  # Rows in a step.
    train.valid_batch_size = 64  # The same for validation.
    train.row_length = 256  # Tokens in a row, before subsampling.
    # For a short text, the batch shrinks until an epoch has this many steps.
    train.epoch_steps = 200
    # Average the loss by token or by row; or, with batch, sum it as word2vec does.
    train.loss_per = "batch"
    train.sparse = True  # With plain SGD, update only the rows that a batch touches.
    # Cap a word's update at this many uses in a batch (0: no cap). With skip-gram or subwords: 8.
    train.max_repeats = 32.0
    # Measure validation accuracy on about this many tokens. Unset: on all of them.
    train.accuracy_tokens = Setting(1000, int)
    # The validation figure that picks the best checkpoint: loss or accuracy.
    train.best_by = "loss"
    train.log_every = 100  # Steps between lines of metrics.jsonl.

    optim = config.optim
    optim.name = "sgd"  # Any other optimizer, or momentum, makes the update dense.
    optim.learning_rate = 0.1  # The initial learning rate. With skip-gram or subwords it is 0.2.
    # With the next two keys, the learning rate falls linearly to zero.
    optim.schedule = "trapezoid"
    optim.warmup = 0.0  # No rise,
    optim.decay_from = 0.0  # and no flat part.
    return with_preset(config, PRESETS, preset)

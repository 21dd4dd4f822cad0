"""A language model for speech recognisers: each line is read alone, from a zero state.

The keys not set here are listed in jaxlm/config/keys.py.
"""

from ml_collections import ConfigDict

from jaxlm.config import language_model_config, with_preset

PRESETS = {
    "characters": {
        "train.follow_corpus": False,
        "data.tokenizer": "characters",
        "model.embedding_size": 128,
        "model.embedding_dropout": 0.0,
        "model.input_dropout": 0.1,
        "model.output_dropout": 0.1,
        "train.max_length": 64,
        "train.batch_size": 64,
    },
}


def get_config(preset: str = "") -> ConfigDict:
    config = language_model_config()
    config.task = "sentence_lm"
    config.data.tokenizer = "auto"
    config.data.max_vocab = 60_000  # Rarer words become <unk>.

    model = config.model
    model.embedding_size = 256  # Also the width of the last layer.
    model.hidden_size = 512  # The width of the other layers.
    model.layers = 2  # Recurrent layers.
    model.unigram_bias = True  # Start as a unigram model, not a uniform one.
    model.embedding_dropout = 0.05  # Whole words.
    model.input_dropout = 0.2  # Embedded units.
    model.weight_dropout = 0.25  # Entries of the hidden-to-hidden matrices.
    model.hidden_dropout = 0.125  # Units between layers.
    model.output_dropout = 0.2  # The last layer's units.
    model.lock_masks = True  # If true, a unit stays dropped for a whole window, as in the paper.
    model.alpha = 2.0  # Penalise large outputs,
    model.beta = 1.0  # and outputs that change quickly.

    train = config.train
    # Fit the sizes, dropouts, batch and epochs that you leave unset to the corpus and the time.
    train.follow_corpus = True
    train.epochs = 8  # Passes over the sentences.
    train.batch_size = 128  # Sentences in a batch, while they are short.
    train.valid_batch_size = 128  # The same for validation.
    # Past this many tokens the batch shrinks, to hold at most batch_size × max_length.
    train.max_length = 16
    # Train on the lines end to end, in windows of max_length. It is quicker on much text.
    train.join_lines = False
    train.dropout_warmup = 0.0  # The dropouts rise from zero to their rates over this many epochs.
    train.embedding_rate = 1.0  # The embedding's learning rate is this many times the others'.
    train.sortagrad = 0  # Run this many epochs from short sentences to long; -1 for all.
    # A step sees its batch's words, and at least this many others. With 0 it sees all.
    train.sampled_words = 0

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 8e-3  # The peak rate.
    optim.momentum = 0.8  # Adam's first beta,
    optim.beta2 = 0.99  # and its second.
    optim.weight_decay = 0.1  # On matrices only.
    optim.clip = 0.25  # The gradient's largest global norm.
    # Up over 5% of the steps, flat to a third, then straight down to zero.
    optim.schedule = "trapezoid"
    return with_preset(config, PRESETS, preset)

"""The AWD-LSTM and AWD-QRNN language model (Merity et al., 2018), on one stream of text.

The keys not set here are listed in jaxlm/config/keys.py. The values for a much smaller or larger
corpus, and for fine-tuning, are in jaxlm/config/recipes.py.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxlm.config import language_model_config, with_preset
from jaxlm.config.recipes import PLAIN_RECIPE

_PTB = {
    **PLAIN_RECIPE,
    "train.follow_corpus": False,
    "data.max_vocab": None,
    "data.min_count": 1,
    "model.embedding_size": 400,
    "model.hidden_size": 1150,
    "model.layers": 3,
    "model.projection": False,
    "model.unigram_bias": False,
    "model.embedding_dropout": 0.1,
    "model.input_dropout": 0.4,
    "model.weight_dropout": 0.5,
    "model.hidden_dropout": 0.25,
    "model.output_dropout": 0.4,
    "model.alpha": 2.0,
    "model.beta": 1.0,
    "train.epochs": 500,
    "train.batch_size": 20,
    "train.bptt": 70,
    "train.random_lengths": True,
    "optim.name": "sgd",
    "optim.learning_rate": 30.0,
    "optim.momentum": None,
    "optim.beta2": None,
    "optim.weight_decay": 1.2e-6,
    "optim.decoupled_decay": False,
    "optim.decay_biases": True,
    "optim.schedule": "constant",
    "optim.average": "ntasgd",
}

PRESETS: dict[str, dict[str, Any]] = {
    "long": {
        "train.follow_corpus": False,
        "model.cell": "mogrifier",
        "train.precision": "auto",
        "train.epochs": 14,
        "train.dropout_warmup": 11.0,
        "optim.weight_decay": 0.13,
    },
    "reference": {
        **_PTB,
        "model.input_dropout": 0.6,
        "model.hidden_dropout": 0.2,
        "model.alpha_on_dropped": False,
        "train.epochs": 1,
        "train.bptt": 10,
        "optim.name": "adam",
        "optim.learning_rate": 5e-3,
        "optim.momentum": 0.8,
        "optim.momentum_dip": 0.1,
        "optim.beta2": 0.99,
        "optim.clip": 0.12,
        "optim.schedule": "one_cycle",
        "optim.warmup": 0.3,
        "optim.average": "off",
    },
    "ptb": _PTB,
    "ptb_qrnn": {
        **_PTB,
        "model.cell": "qrnn",
        "model.hidden_size": 1550,
        "model.layers": 4,
        "model.weight_dropout": 0.1,
        "model.hidden_dropout": 0.3,
        "train.epochs": 550,
        "optim.clip": 0.2,
    },
    "wikitext2": {
        **_PTB,
        "model.input_dropout": 0.65,
        "model.hidden_dropout": 0.2,
        "train.epochs": 750,
        "train.batch_size": 80,
    },
    "wikitext103": {
        **_PTB,
        "model.cell": "qrnn",
        "model.hidden_size": 2500,
        "model.layers": 4,
        "model.adaptive_cutoffs": "2800,20000,76000",
        "model.embedding_dropout": 0.0,
        "model.input_dropout": 0.1,
        "model.weight_dropout": 0.0,
        "model.hidden_dropout": 0.1,
        "model.output_dropout": 0.1,
        "model.alpha": 0.0,
        "model.beta": 0.0,
        "train.epochs": 14,
        "train.batch_size": 60,
        "train.bptt": 140,
        "optim.name": "adam",
        "optim.learning_rate": 1e-3,
        "optim.weight_decay": 0.0,
        "optim.schedule": "step",
        "optim.decay_from": 12 / 14,
        "optim.average": "off",
    },
}


def get_config(preset: str = "") -> ConfigDict:
    config = language_model_config()
    config.task = "awd"
    config.data.tokenizer = "auto"
    config.data.max_vocab = 60_000  # Rarer words become <unk>.

    model = config.model
    model.embedding_size = 256  # Also the width of the last layer, if there is no projection.
    model.hidden_size = 768  # The width of the recurrent layers.
    # Recurrent layers. One wide LSTM learns sooner than two narrow ones; a QRNN needs more.
    model.layers = 1
    model.projection = True  # A normalised map from the last layer to embedding_size.
    model.context = True
    model.unigram_bias = True  # Start as a unigram model, not a uniform one.
    model.embedding_dropout = 0.08  # Whole words.
    model.input_dropout = 0.25  # Embedded units.
    model.weight_dropout = 0.25  # Entries of the hidden-to-hidden matrices.
    model.hidden_dropout = 0.2  # Units between layers, and before the projection.
    model.output_dropout = 0.2  # The units that the softmax reads.
    model.context_dropout = 0.5  # Tokens, from the context layer's sums.
    model.lock_masks = False  # If true, a unit stays dropped for a whole window, as in the paper.
    model.alpha = 1.0  # Penalise large outputs,
    model.beta = 0.5  # and outputs that change quickly.

    train = config.train
    # Fit the sizes, dropouts, batch and epochs that you leave unset to the corpus and the time.
    train.follow_corpus = True
    train.epochs = 7  # Passes over the text.
    train.batch_size = 64  # The text is cut into this many columns.
    train.bptt = 35  # Tokens in a window; no gradient passes from one window to the next.
    # Draw every window's length, as the paper does, not only each epoch's first.
    train.random_lengths = False
    train.rotate_columns = True  # In each epoch, start each column at a random place.
    train.dropout_warmup = 7.0  # The dropouts rise from zero to their rates over this many epochs.
    train.embedding_rate = 2.0  # The embedding's learning rate is this many times the others'.
    # Then restart from the best weights for this many epochs, averaging from the start.
    train.finetune_epochs = 0
    # A step sees its batch's words, and at least this many others. With 0 it sees all.
    train.sampled_words = 0

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 0.01  # The peak rate.
    optim.momentum = 0.8  # Adam's first beta,
    optim.beta2 = 0.99  # and its second.
    optim.weight_decay = 0.12  # On matrices only.
    optim.clip = 0.25  # The gradient's largest global norm.
    optim.average = "recent"  # Evaluate and keep an average of the latest weights.
    # Up over 5% of the steps, flat to a third, then straight down to zero.
    optim.schedule = "trapezoid"
    return with_preset(config, PRESETS, preset)

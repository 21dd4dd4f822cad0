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
    model.layers = 1  # The number of recurrent layers.
    model.projection = True  # Project the last layer's output to embedding_size.
    model.context = True
    model.unigram_bias = True  # Start as a unigram model, not a uniform one.
    model.embedding_dropout = 0.08  # The dropout rate for whole words,
    model.input_dropout = 0.25  # for the embedding's output,
    model.weight_dropout = 0.25  # for the recurrent weights,
    model.hidden_dropout = 0.2  # between layers,
    model.output_dropout = 0.2  # and for the softmax's input.
    model.context_dropout = 0.5  # The share of tokens that are left out of the context layer.
    # If true, each dropout mask is reused for a whole window, as in the paper.
    model.lock_masks = False
    model.alpha = 1.0  # Penalise large outputs,
    model.beta = 0.5  # and outputs that change quickly.

    train = config.train
    # Choose any unset sizes, dropout rates, batch size and epochs to suit the corpus and the time.
    train.follow_corpus = True
    train.epochs = 7  # Passes over the text.
    train.batch_size = 64  # The text is cut into this many columns.
    train.bptt = 35  # Tokens in a window; no gradient passes from one window to the next.
    # Give every window a random length, as the paper does. If false, only an epoch's first has one.
    train.random_lengths = False
    train.rotate_columns = True  # In each epoch, start each column at a random place.
    train.dropout_warmup = 7.0  # The dropout rates rise from zero over this many epochs.
    train.embedding_rate = 2.0  # Multiplies the learning rate of the embedding.
    # The epochs of a second stage, which restarts from the best weights and averages every step.
    train.finetune_epochs = 0
    # Sampled softmax: use the batch's words and at least this many others. 0 uses all the words.
    train.sampled_words = 0

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 0.01  # The peak learning rate.
    optim.momentum = 0.8  # Adam's first beta,
    optim.beta2 = 0.99  # and its second.
    optim.weight_decay = 0.12  # On matrices only.
    optim.clip = 0.25  # Clip the gradient to this global norm.
    optim.average = "recent"  # Evaluate and keep an average of the latest weights.
    # The learning rate rises for 5% of the steps, holds until a third, then falls to zero.
    optim.schedule = "trapezoid"
    return with_preset(config, PRESETS, preset)

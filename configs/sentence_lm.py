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
    model.layers = 2  # The number of recurrent layers.
    model.unigram_bias = True  # Start as a unigram model, not a uniform one.
    model.embedding_dropout = 0.05  # The dropout rate for whole words,
    model.input_dropout = 0.2  # for the embedding's output,
    model.weight_dropout = 0.25  # for the recurrent weights,
    model.hidden_dropout = 0.125  # between layers,
    model.output_dropout = 0.2  # and for the softmax's input.
    # If true, each dropout mask is reused for a whole window, as in the paper.
    model.lock_masks = True
    model.alpha = 2.0  # Penalise large outputs,
    model.beta = 1.0  # and outputs that change quickly.

    train = config.train
    # Choose any unset sizes, dropout rates, batch size and epochs to suit the corpus and the time.
    train.follow_corpus = True
    train.epochs = 8  # Passes over the sentences.
    train.batch_size = 128  # Sentences in a batch, while they are short.
    train.valid_batch_size = 128  # The same for validation.
    # Longer lines go in smaller batches, of at most batch_size × max_length tokens.
    train.max_length = 16
    # Train on lines joined end to end, in windows of max_length. It is faster on a large corpus.
    train.join_lines = False
    train.dropout_warmup = 0.0  # The dropout rates rise from zero over this many epochs.
    train.embedding_rate = 1.0  # Multiplies the learning rate of the embedding.
    train.sortagrad = 0  # Order this many epochs from short sentences to long, or -1 for all.
    # Sampled softmax: use the batch's words and at least this many others. 0 uses all the words.
    train.sampled_words = 0

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 8e-3  # The peak learning rate.
    optim.momentum = 0.8  # Adam's first beta,
    optim.beta2 = 0.99  # and its second.
    optim.weight_decay = 0.1  # On matrices only.
    optim.clip = 0.25  # Clip the gradient to this global norm.
    # The learning rate rises for 5% of the steps, holds until a third, then falls to zero.
    optim.schedule = "trapezoid"
    return with_preset(config, PRESETS, preset)

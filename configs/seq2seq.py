"""An attention translator (Bahdanau et al., 2015; Luong et al., 2015), for any small set of pairs.

The keys not set here are listed in jaxlm/config/keys.py.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxlm.config import base_config, with_preset

PRESETS = {
    # Spelling to sound, transliteration and inflection, from some thousands of words.
    "g2p": {
        "data.source_tokenizer": "letters",
        "data.min_count": 1,
        "model.source_embedding_size": 96,
        "model.embedding_size": 96,
        "model.encoder_units": "192,192",
        "model.decoder_units": "192",
        "model.attention_size": 96,
        "model.hidden_dropout": 0.3,
        "train.epochs": 30,
        "train.batch_size": 32,
        "train.best_by": "word_error_rate",
        "optim.weight_decay": 0.2,
    },
    "reference": {
        "data.min_count": 51,
        "data.reverse_source": True,
        "model.source_embedding_size": 256,
        "model.embedding_size": 512,
        "model.encoder_units": "512,512",
        "model.decoder_units": "512,512",
        "model.bidirectional": False,
        "model.attention": "none",
        "model.tie_weights": False,
        "model.embedding_range": 3**0.5,
        "model.embedding_scale": 1.0,
        "model.unigram_bias": False,
        "model.input_dropout": 0.0,
        "model.hidden_dropout": 0.0,
        "model.output_dropout": 0.0,
        "train.batch_size": 32,
        "train.label_smoothing": 0.0,
        "train.loss_per": "row",
        "train.best_by": "loss",
        "optim.name": "sgd",
        "optim.learning_rate": 0.5,
        "optim.momentum": None,
        "optim.weight_decay": 0.0,
        "optim.schedule": "constant",
    },
}


def get_config(preset: str = "") -> ConfigDict:
    config = base_config()
    config.task = "seq2seq"

    data = config.data
    data.tokenizer = "auto"
    data.source_tokenizer = placeholder(object)  # Unset: the same as data.tokenizer.
    data.max_vocab = 30_000  # On each side. Rarer words become <unk>.
    # Training skips longer pairs, and translation cuts a longer line into parts.
    data.max_length = 200
    data.reverse_source = False  # Read the source from its end to its start.

    model = config.model
    model.source_embedding_size = 192  # The size of the source embedding.
    model.embedding_size = 192  # The size of the target embedding.
    model.encoder_units = "384"  # Each encoder layer's width, such as "512,256".
    model.decoder_units = "384"  # Each decoder layer's width.
    model.bidirectional = True  # The first encoder layer has half its units each way.
    model.attention = "additive"  # none, additive or dot.
    model.attention_size = 128  # The width of additive attention's hidden layer.
    # The softmax shares the target embedding, through a projection to its width.
    model.tie_weights = True
    # If untied: the width of a projection before the softmax, if any.
    model.projection_size = placeholder(int)
    model.embedding_range = 0.1  # Embeddings start uniform within ± this.
    model.embedding_scale = 5.0  # The embedding's output is multiplied by this.
    model.unigram_bias = True  # The softmax's bias starts at the words' log-frequencies.
    model.input_dropout = 0.25  # The dropout rate for both embeddings' outputs,
    model.hidden_dropout = 0.25  # between layers,
    model.output_dropout = 0.3  # and for the decoder's output and the attention's context.

    train = config.train
    train.epochs = 10  # Passes over the pairs.
    train.batch_size = 64  # Pairs in a batch, while they are short.
    train.valid_batch_size = 64  # The same for validation.
    # Longer pairs go in smaller batches, of at most batch_size × max_length tokens.
    train.max_length = 32
    # The most batch shapes to compile. Unset: from 2 to 7, by the size of the data.
    train.batch_shapes = placeholder(int)
    train.label_smoothing = 0.1  # This share of each target is spread evenly over the vocabulary.
    # Average the loss by token or by row (sentence); or, with batch, sum it.
    train.loss_per = "token"
    # Or perplexity, bleu, chrf, exact_match, word_error_rate or symbol_error_rate.
    train.best_by = "loss"

    config.decode = decode = ConfigDict()  # For validation and eval, and the defaults of translate.
    decode.beam = 5  # The beam width. 1 is greedy decoding.
    decode.length_penalty = 1.0  # Finished hypotheses are ranked by score / length to this power.
    # Replace an unknown output token with the source token that had the most attention.
    decode.replace_unknown = True
    # sacrebleu's tokenizer: 13a, intl, char, zh, or none for text that is already tokenized.
    decode.bleu_tokenizer = "13a"

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 4e-3  # The peak learning rate.
    optim.momentum = 0.9  # Adam's first beta,
    optim.beta2 = 0.98  # and its second.
    optim.weight_decay = 0.1  # On matrices only.
    optim.clip = 1.0  # Clip the gradient to this global norm.
    optim.schedule = "one_cycle"  # Up and then down, along two half-cosines,
    optim.warmup = 0.1  # with the peak after this share of the steps.
    return with_preset(config, PRESETS, preset)

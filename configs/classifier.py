"""A ULMFiT text classifier (Howard and Ruder, 2018), built on a language model of the texts.

The keys not set here are listed in jaxlm/config/keys.py.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxlm.config import Setting, language_model_config, with_preset

PRESETS = {
    "reference": {
        "data.min_count": 3,
        "model.embedding_size": 400,
        "model.hidden_size": 1150,
        "model.layers": 3,
        "model.drop_mult": 1.0,
        "model.embedding_dropout": 0.05,
        "model.rare_dropout": 0.0,
        "model.input_dropout": 0.4,
        "model.weight_dropout": 0.5,
        "model.output_dropout": 0.4,
        "model.lock_masks": True,
        "model.batch_norm": True,
        "model.head_units": "50",
        "model.ngrams": False,
        "lm.epochs": 12,
        "lm.max_steps": None,
        "lm.bptt": 70,
        "lm.learning_rate": 4e-3,
        "train.epochs": 6,
        "train.batch_size": 32,
        "train.epoch_steps": 1,
        "train.max_length": 1400,
        "train.unfreeze_epochs": 1,
        "train.rate_ratio": 2.6,
        "train.class_weights": "",
        "train.label_smoothing": 0.0,
        "optim.learning_rate": 1e-2,
    },
}


def get_config(preset: str = "") -> ConfigDict:
    config = language_model_config()
    config.task = "classifier"

    data = config.data
    data.tokenizer = "auto"
    data.max_vocab = 60_000  # Rarer words become <unk>.
    data.holdout = 0.1  # Of each class, when there is no validation text.
    # More text for the language model, in any form that data.train takes.
    data.unlabelled = placeholder(object)
    # Whether a text may have several labels. Unset: worked out from them.
    data.multiple_labels = placeholder(bool)
    # Between the labels in a cell. Unset: , ; or | if cells are mixtures.
    data.label_delimiter = placeholder(str)
    # A column of the training table that says how much each row counts. Unset: all count 1.
    data.weight_column = placeholder(str)
    data.mark_fields = False  # Put `xxfld 1`, `xxfld 2`, ... in front of each text column.

    model = config.model
    del model.module, model.adaptive_cutoffs
    model.embedding_size = 128  # Also the width of the last layer.
    model.hidden_size = 384  # The width of the other layers.
    model.layers = 1  # Recurrent layers.
    # Half the units read backwards. There is then no language model, and no windows.
    model.bidirectional = False
    model.positions = 1400  # Only this many of a document's last positions are pooled.
    # Add a linear model of word and character n-grams, weighted as validation finds best.
    model.ngrams = True
    model.head_units = ""  # The head's hidden layers, such as "200,50"; empty for none.
    model.batch_norm = False  # Before each of the head's linear maps.
    model.drop_mult = 1.0  # Multiplies every model.*_dropout but the head's.
    model.embedding_dropout = 0.0  # Whole words.
    # Words seen once in the labelled texts. For n times, the odds are 1/n of these.
    model.rare_dropout = 0.6
    model.input_dropout = 0.5  # Embedded units.
    model.weight_dropout = 0.2  # Entries of the hidden-to-hidden matrices.
    model.hidden_dropout = 0.3  # Units between layers.
    model.output_dropout = 0.45  # The pooled units.
    # Drop the same units at every time step, as the language-model stage always does.
    model.lock_masks = False
    model.head_dropout = 0.1  # The head's hidden units.
    model.unigram_bias = True  # The language model starts as a unigram model,
    model.alpha = 2.0  # and is penalised for large outputs,
    model.beta = 1.0  # and for outputs that change quickly.

    # The language-model stage. Its other settings are those of model.* and optim.*.
    config.lm = lm = ConfigDict()
    lm.epochs = 20  # Passes over the training and unlabelled texts; 0 leaves the stage out.
    lm.max_steps = Setting(1500, int)  # Stop after this many steps. Unset: only the epochs count.
    lm.batch_size = 32  # The texts are joined, and cut into this many columns.
    lm.bptt = 35  # Tokens in a window.
    # As train.sampled_words. Unset: 256 for a vocabulary of 16,000 or more, and otherwise 0.
    lm.sampled_words = placeholder(int)
    lm.drop_mult = 0.7  # In place of model.drop_mult.
    lm.learning_rate = 8e-3  # The peak rate.
    lm.weight_decay = 0.1  # On matrices only.

    # With train.teacher, the network is a student, trained in one stage.
    config.student = student = ConfigDict()
    student.size = 256  # The width of its token vectors, its last layer and its sentence vector.
    student.augmented_texts = 30_000  # Variations on your texts, for the teacher to describe.
    # In place of train.epochs: passes over the labelled, unlabelled and augmented texts.
    student.epochs = 3
    student.label_repeats = 3  # Each labelled text comes this many times in a pass.
    # The weight in the loss of the cosine distance from the teacher's vector.
    student.vector_weight = 8.0
    # In place of train.best_by: on a few texts, the loss is the steadiest figure.
    student.best_by = "loss"
    # Its linear head also learns the held-out texts. Unset: only from under 2,000 texts.
    student.learn_held_out = placeholder(bool)
    student.drop_mult = 0.4  # In place of model.drop_mult.

    train = config.train
    # A sentence encoder to learn from: its name on the Hugging Face Hub, or a folder.
    train.teacher = placeholder(str)
    # When train.init_from is a classifier. False starts a new task from its encoder alone.
    train.keep_classes = True
    # Epochs with the head alone, then with one more layer, and so on; 0 for none of these.
    train.unfreeze_epochs = 0
    # Passes over the labelled texts with nothing frozen; 0 gives the n-grams alone.
    train.epochs = 10
    train.rate_ratio = 1.5  # Each group of layers has the rate of the one above over this.
    train.batch_size = 64  # Texts in a batch, while they are short.
    # For a small set, the batch shrinks, as far as 4, until an epoch has this many steps.
    train.epoch_steps = 150
    # The most shapes of training batch, each of which is compiled. Unset: five.
    train.batch_shapes = placeholder(int)
    train.valid_batch_size = 128  # The same for validation.
    # Past this many tokens the batch shrinks, to hold at most batch_size × max_length.
    train.max_length = 128
    # A document is read in windows of this many tokens, with no gradient between them.
    train.bptt = 70
    # Pad the vocabulary and the batches to round sizes, so that like data reuses what is compiled.
    train.round_sizes = True
    # Empty for none; balanced; such as "spam=5,ham=1"; or auto, for several labels only.
    train.class_weights = "auto"
    # With one label a text, this share of it is spread evenly over the classes.
    train.label_smoothing = 0.05
    # What picks the best checkpoint: loss, accuracy, macro_f1 or micro_f1.
    train.best_by = "macro_f1"

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 5e-3  # The head's peak rate.
    del optim.momentum, optim.beta2  # Or filling them in would count as the user's doing.
    optim.momentum = Setting(0.8, float)  # Adam's first beta,
    optim.beta2 = Setting(0.99, float)  # and its second.
    optim.weight_decay = 0.1  # On matrices only.
    optim.clip = 0.25  # The gradient's largest global norm.
    # In each stage: up over 5% of the steps, flat to a third, then straight down to zero.
    optim.schedule = "trapezoid"
    return with_preset(config, PRESETS, preset)

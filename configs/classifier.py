"""A ULMFiT text classifier (Howard and Ruder, 2018): first a language model of the texts, then a classifier on it.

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
    data.tokenizer = "ulmfit"  # Lower case, with special tokens for capitals and repeats.
    data.max_vocab = 60_000  # Rarer words become <unk>.
    data.holdout = 0.1  # Of each class, when there is no validation text.
    data.unlabelled = placeholder(object)  # More text for the language model, in any form that data.train takes.
    data.multiple_labels = placeholder(bool)  # Whether a text may have several labels. Unset: worked out from them.
    data.label_delimiter = placeholder(str)  # Between the labels in a cell. Unset: , ; or | if cells are mixtures.
    data.mark_fields = False  # Put `xxfld 1`, `xxfld 2`, ... in front of each text column.

    model = config.model
    del model.module, model.adaptive_cutoffs
    model.embedding_size = 128  # Also the width of the last layer.
    model.hidden_size = 384  # The width of the other layers.
    model.layers = 1  # Recurrent layers.
    model.bidirectional = False  # Half the units read backwards. There is then no language model, and no windows.
    model.positions = 1400  # Only this many of a document's last positions are pooled.
    model.ngrams = True  # Add a linear model of word and character n-grams, weighted as validation finds best.
    model.head_units = ""  # The head's hidden layers, such as "200,50"; empty for none.
    model.batch_norm = False  # Before each of the head's linear maps.
    model.drop_mult = 1.0  # Multiplies every model.*_dropout but the head's.
    model.embedding_dropout = 0.0  # Whole words.
    model.rare_dropout = 0.6  # Words seen once in the labelled texts. For n times, the odds are 1/n of these.
    model.input_dropout = 0.5  # Embedded units.
    model.weight_dropout = 0.2  # Entries of the hidden-to-hidden matrices.
    model.hidden_dropout = 0.3  # Units between layers.
    model.output_dropout = 0.45  # The pooled units.
    model.lock_masks = False  # Drop the same units at every time step, as the language-model stage always does.
    model.head_dropout = 0.1  # The head's hidden units.
    model.unigram_bias = True  # The language model starts as a unigram model,
    model.alpha = 2.0  # and is penalised for large outputs,
    model.beta = 1.0  # and for outputs that change quickly.

    config.lm = lm = ConfigDict()  # The language-model stage. Its other settings are those of model.* and optim.*.
    lm.epochs = 20  # Passes over the training and unlabelled texts; 0 leaves the stage out.
    lm.max_steps = Setting(1500, int)  # Stop after this many steps. Unset: only the epochs count.
    lm.batch_size = 32  # The texts are joined, and cut into this many columns.
    lm.bptt = 35  # Tokens in a window.
    lm.drop_mult = 0.7  # In place of model.drop_mult.
    lm.learning_rate = 8e-3  # The peak rate.
    lm.weight_decay = 0.1  # On matrices only.

    config.student = student = ConfigDict()  # With train.teacher, the network is a student, trained in one stage.
    student.size = 256  # The width of its token vectors, its last layer and its sentence vector.
    student.augmented_texts = 30_000  # Variations on your texts, for the teacher to describe.
    student.epochs = 3  # In place of train.epochs: passes over the labelled, unlabelled and augmented texts.
    student.label_repeats = 3  # Each labelled text comes this many times in a pass.
    student.vector_weight = 8.0  # The weight in the loss of the cosine distance from the teacher's vector.
    student.best_by = "loss"  # In place of train.best_by: on a few texts, the loss is the steadiest figure.
    student.drop_mult = 0.4  # In place of model.drop_mult.

    train = config.train
    train.teacher = placeholder(str)  # A sentence encoder to learn from: its name on the Hugging Face Hub, or a folder.
    train.unfreeze_epochs = 0  # Epochs with the head alone, then with one more layer, and so on; 0 for none of these.
    train.epochs = 10  # Passes over the labelled texts with nothing frozen.
    train.rate_ratio = 1.5  # Each group of layers has the rate of the one above over this.
    train.batch_size = 64  # Texts in a batch, while they are short.
    train.epoch_steps = 150  # For a small set, the batch shrinks, as far as 4, until an epoch has this many steps.
    train.valid_batch_size = 128  # The same for validation.
    train.max_length = 128  # Past this many tokens the batch shrinks, to hold at most batch_size × max_length.
    train.bptt = 70  # A document is read in windows of this many tokens, with no gradient between them.
    train.class_weights = "auto"  # Empty for none; balanced; such as "spam=5,ham=1"; or auto, for several labels only.
    train.label_smoothing = 0.05  # With one label a text, this share of it is spread evenly over the classes.
    train.best_by = "macro_f1"  # What picks the best checkpoint: loss, accuracy, macro_f1 or micro_f1.

    optim = config.optim
    optim.name = "adamw"  # Adam with decoupled weight decay.
    optim.learning_rate = 5e-3  # The head's peak rate.
    optim.momentum = 0.8  # Adam's first beta,
    optim.beta2 = 0.99  # and its second.
    optim.weight_decay = 0.1  # On matrices only.
    optim.clip = 0.25  # The gradient's largest global norm.
    optim.schedule = "trapezoid"  # In each stage: up over 5% of the steps, flat to a third, then straight down to zero.
    return with_preset(config, PRESETS, preset)

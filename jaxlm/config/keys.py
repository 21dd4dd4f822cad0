"""The keys that several configs share, each at its plainest value, and what any key means.

A key's meaning is the comment beside it, or else the one above it. A config file sets the values of
its experiment.
"""

import re
import textwrap
from pathlib import Path

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxlm.config.loading import Setting, find_config, flatten, get_config, import_file

_COMMENTED = re.compile(
    r"^(?: +# (.+)\n)? +(?:config\.)?([\w.]+) = .*?(?:  # (.+))?$", re.MULTILINE
)


def base_config() -> ConfigDict:
    """The keys of every task."""
    config = ConfigDict()
    config.task = Setting(None, object)  # What to train: a built-in task's name, or your own class.
    # Decides the initial weights, the batch order, the masks and any held-out share.
    config.seed = 0

    config.data = data = ConfigDict()
    # A folder whose files have the usual names: train.txt, ptb.valid.txt, dev.tsv, ...
    data.dir = placeholder(str)
    # Files with commas between, a glob, folder or tfds:NAME:SPLIT; in Python, a list or data frame.
    data.train = placeholder(object)
    # For validation, given as data.train is. Unset: a share of that is held out.
    data.valid = placeholder(object)
    data.test = placeholder(object)  # For the final test, given as data.train is.
    data.holdout = 0.05  # The share that is held out when there is no validation text.
    # A line's side comes from its text; or from its position, which keeps runs of lines.
    data.holdout_by = "text"
    # Decides that share. Unset: seed, or the one that train.init_from had.
    data.holdout_seed = placeholder(int)
    # auto, text, csv, tsv, jsonl, xlsx, parquet, labelled, kaldi or lexicon.
    data.format = "auto"
    data.encoding = "auto"  # auto, or any name that Python knows, such as cp1250.
    # For tables: the text's columns, as names or numbers from 0, with commas.
    data.text_column = placeholder(str)
    # For tables: the labels' columns, given as data.text_column is.
    data.label_column = placeholder(str)
    # For parallel text: the source's suffix, as in train.de, or its column.
    data.source = placeholder(str)
    # The target's suffix or column. A language model reads this side if it is set.
    data.target = placeholder(str)
    # Whether a table has a header row. Unset: worked out from the table.
    data.header = placeholder(bool)
    data.drop_titles = False  # Leave out WikiText's title lines ( = Title = ) from plain text.
    # auto suits the task and the text. Or whitespace, characters, sentencepiece, X.model, ...
    data.tokenizer = Setting("whitespace", object)
    data.pieces = 8000  # The most pieces, besides the 256 bytes, in a new SentencePiece model.
    data.max_vocab = placeholder(int)  # Keep at most this many words, special tokens aside.
    # Rarer words are unknown. Unset: 1 if the text has <unk> in it, or else 2.
    data.min_count = placeholder(int)
    # A token list (`token` or `token id` lines) to use exactly, or a run folder.
    data.vocabulary = placeholder(str)

    config.model = ConfigDict()

    config.train = train = ConfigDict()
    train.epochs = 1  # Passes over the training data. Raise it to continue a finished run.
    # Stop after this many steps, if the epochs have not ended first.
    train.max_steps = placeholder(int)
    # In place of the epochs: fit the schedule to about this much time.
    train.minutes = placeholder(float)
    train.batch_size = 32  # Rows in a step, over all devices together.
    train.valid_batch_size = 10  # Rows in a validation batch.
    train.accumulation = 1  # Take each batch in this many parts: less memory, the same result.
    # Of training's products: float32, tensorfloat32, bfloat16, or auto (bfloat16 if a CPU has it).
    train.precision = "float32"
    # Stop after this many epochs without a better validation result.
    train.patience = placeholder(int)
    # The validation figure that picks the best checkpoint, and that patience watches.
    train.best_by = "loss"
    # A run folder to start from, with its sizes, tokenizer and vocabulary.
    train.init_from = placeholder(str)
    # A word2vec or GloVe file, or a run folder, to start the embedding from.
    train.init_vectors = placeholder(str)
    train.log_every = 50  # Steps between lines of metrics.jsonl.
    # Validate after this many steps, as well as after each epoch.
    train.validate_every = placeholder(int)
    train.checkpoint_minutes = 10.0  # Save this often, as well as after each epoch.
    train.max_skips = 5  # Stop after this many steps in a row whose loss or gradient is not finite.
    train.profile_steps = 0  # Write a profiler trace of this many steps into the run folder.
    # The first step to trace. Unset: each stage's second in this process.
    train.profile_from = placeholder(int)

    config.optim = optim = ConfigDict()
    optim.name = "adamw"  # Any Optax optimizer: sgd, adam, adamw, lion, adafactor, ...
    optim.options = ""  # More arguments for the optimizer, such as "nesterov=True, eps=1e-6".
    # In place of optim.name: your function from a rate to an Optax optimizer.
    optim.function = placeholder(object)
    optim.learning_rate = 1e-3  # The peak rate.
    # Adam's first beta, or SGD's momentum. Unset: the optimizer's own.
    optim.momentum = placeholder(float)
    optim.momentum_dip = 0.0  # How far one_cycle lowers the momentum while the rate is at its peak.
    optim.beta2 = placeholder(float)  # Adam's second beta. Unset: the optimizer's own.
    optim.weight_decay = 0.0  # Each step takes off this times the rate times the weight.
    optim.decoupled_decay = True  # If false, the decay is added to the clipped gradient instead.
    optim.decay_biases = False  # Decay vectors too, not only matrices.
    optim.clip = 0.0  # Limit the gradient's global norm to this; 0 for no limit.
    optim.schedule = "constant"  # constant, trapezoid, one_cycle, step, or any Optax schedule.
    # The share of the steps in which the rate rises (trapezoid, one_cycle, Optax's warm-ups).
    optim.warmup = 0.05
    # The share after which the rate falls: to zero (trapezoid) or to a tenth (step).
    optim.decay_from = 1 / 3
    optim.schedule_options = ""  # More arguments for an Optax schedule, such as "decay_rate=0.5".
    # Your own schedule: from (step, total steps) to a rate.
    optim.schedule_function = placeholder(object)
    # Evaluate averaged weights: off, always, recent, or ntasgd (once validation stalls).
    optim.average = "off"
    # ntasgd: start when validation is worse than its best of over this many epochs ago.
    optim.average_patience = 5

    config.parallel = parallel = ConfigDict()
    parallel.mode = "jit"  # jit (over a mesh) or pmap. Both use every device.
    parallel.kernel = True  # On one CPU device, train with the C kernels if a compiler is found.
    # On an NVIDIA GPU, train LSTM layers in cuDNN, if it first agrees with the scan.
    parallel.cudnn = False
    # On a GPU, give up some speed so that a run repeats bit for bit.
    parallel.deterministic = False
    # Join other hosts that JAX can find by itself (TPU pods, Slurm, Open MPI).
    parallel.distributed = False
    parallel.coordinator = placeholder(str)  # To join hosts by hand: HOST:PORT of process 0.
    parallel.processes = placeholder(int)  # With a coordinator: the number of processes.
    parallel.process_id = placeholder(int)  # With a coordinator: this process's number, from 0.
    return config


def language_model_config() -> ConfigDict:
    """The keys of both kinds of language model."""
    config = base_config()
    config.data.backwards = False  # Read the text from its end to its start.
    # speech: one letter case and no punctuation, in training and every command.
    config.data.normalize = placeholder(str)

    model = config.model
    # lstm, mogrifier, gru, qrnn, or your subclass of jaxlm.models.Cell.
    model.cell = Setting("lstm", object)
    # In place of the built-in model: your subclass of jaxlm.models.LanguageModel.
    model.module = placeholder(object)
    model.embedding_size = 400  # Also the width of the last layer.
    model.hidden_size = 1150  # The width of the other layers.
    model.layers = 3  # Recurrent layers.
    # The last layer has hidden_size too, then a normalised map to embedding_size.
    model.projection = False
    # Add fading sums of the embeddings so far to the features. It suits running text.
    model.context = False
    # Leave tokens out of those sums, which otherwise help a model to learn its text by heart.
    model.context_dropout = 0.0
    # Half the units read backwards. A language model would see its targets, so refuses.
    model.bidirectional = False
    model.tie_weights = True  # The softmax shares the embedding matrix.
    model.output_bias = True  # The softmax has a bias.
    # The softmax's bias starts at the words' log-frequencies instead of zero.
    model.unigram_bias = False
    # Ids at which an adaptive softmax starts a cluster, such as "2800,20000,76000".
    model.adaptive_cutoffs = ""
    model.embedding_dropout = 0.0  # The rate for whole words.
    model.input_dropout = 0.0  # Embedded units.
    model.weight_dropout = 0.0  # Entries of each hidden-to-hidden matrix (QRNN: its one matrix).
    model.hidden_dropout = 0.0  # Units between layers.
    model.output_dropout = 0.0  # The last layer's units.
    model.zoneout = 0.0  # QRNN only: the chance that a unit keeps its last value.
    model.alpha = 0.0  # The weight of mean(h²) in the loss, on the last layer.
    model.alpha_on_dropped = True  # Take the alpha term after output dropout, as the paper does.
    model.beta = 0.0  # The weight of mean((hₜ - hₜ₋₁)²), always before dropout.
    return config


def meanings(path: Path) -> dict[str, str]:
    """A shared key means the same in every config, so its comment in this file wins."""
    source = path.read_text("utf-8") + Path(__file__).read_text("utf-8")
    return {
        key: beside or above for above, key, beside in _COMMENTED.findall(source) if beside or above
    }


def describe(name: str) -> str:
    path = find_config(name)[0]
    values = flatten(get_config(name))
    known = meanings(path)
    lines = [f"The keys of {name}. Set one with --config.KEY=VALUE; None unsets it.", ""]
    for key in sorted(values, key=lambda key: ("." in key, key)):
        lines.append(f"  {key} = {getattr(values[key], '__name__', values[key])!r}")
        lines += textwrap.wrap(
            known.get(key, ""), 100, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    presets = getattr(import_file(path), "PRESETS", {})
    return "\n".join(
        [*lines, "", f"Presets, as in --config=NAME:PRESET: {', '.join(presets) or 'none'}"]
    )

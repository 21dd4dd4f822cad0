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
    config.seed = 0  # Seeds the initial weights, batch order, dropout and held-out share.

    config.data = data = ConfigDict()
    # A folder whose files have the usual names: train.txt, ptb.valid.txt, dev.tsv, ...
    data.dir = placeholder(str)
    # Files with commas between, a glob, folder or tfds:NAME:SPLIT; in Python, a list or data frame.
    data.train = placeholder(object)
    # The validation set, in the same forms. Unset: a share of data.train is held out.
    data.valid = placeholder(object)
    data.test = placeholder(object)  # The test set, in the same forms as data.train.
    data.holdout = 0.05  # The share that is held out when there is no validation text.
    # text holds out lines by a hash of their text; position holds out blocks of lines.
    data.holdout_by = "text"
    # Seeds the held-out share. Unset: seed, or the one that train.init_from used.
    data.holdout_seed = placeholder(int)
    # auto, text, csv, tsv, jsonl, xlsx, parquet, labelled, kaldi or lexicon.
    data.format = "auto"
    data.encoding = "auto"  # auto, or any name that Python knows, such as cp1250.
    # For tables: the text columns, as names or numbers from 0, separated by commas.
    data.text_column = placeholder(str)
    # For tables: the label columns, in the same form as data.text_column.
    data.label_column = placeholder(str)
    # For parallel text: the source's suffix, as in train.de, or its column.
    data.source = placeholder(str)
    # The target's suffix or column. A language model reads this side if it is set.
    data.target = placeholder(str)
    # Whether a table has a header row. Unset: worked out from the table.
    data.header = placeholder(bool)
    data.drop_titles = False  # Leave out WikiText's title lines ( = Title = ) from plain text.
    # auto chooses one for the task and text. Or whitespace, sentencepiece, X.model, ...
    data.tokenizer = Setting("whitespace", object)
    data.pieces = 8000  # The most pieces in a new SentencePiece model, besides its 256 bytes.
    data.max_vocab = placeholder(int)  # Keep at most this many words, special tokens aside.
    # Words seen fewer times than this become <unk>. Unset: 2, or 1 if the text contains <unk>.
    data.min_count = placeholder(int)
    # A token list (`token` or `token id` lines) to use exactly, or a run folder.
    data.vocabulary = placeholder(str)

    config.model = ConfigDict()

    config.train = train = ConfigDict()
    train.epochs = 1  # Passes over the training data. Raise it to continue a finished run.
    # Stop after this many steps, if the epochs have not ended first.
    train.max_steps = placeholder(int)
    # Train for about this many minutes, instead of for train.epochs.
    train.minutes = placeholder(float)
    train.batch_size = 32  # The batch size, in total over all devices.
    train.valid_batch_size = 10  # The batch size for validation.
    train.accumulation = 1  # Save memory by accumulating gradients over this many parts.
    # For matrix products: float32, tensorfloat32, bfloat16, or auto (bfloat16 if the CPU has it).
    train.precision = "float32"
    # Stop after this many epochs without a better validation result.
    train.patience = placeholder(int)
    # The validation metric that picks the best checkpoint and decides early stopping.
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
    # The first step to trace. Unset: the second step that this process takes in each stage.
    train.profile_from = placeholder(int)

    config.optim = optim = ConfigDict()
    optim.name = "adamw"  # Any Optax optimizer: sgd, adam, adamw, lion, adafactor, ...
    optim.options = ""  # More arguments for the optimizer, such as "nesterov=True, eps=1e-6".
    # Instead of optim.name: your function from a learning rate to an Optax optimizer.
    optim.function = placeholder(object)
    optim.learning_rate = 1e-3  # The peak learning rate.
    # Adam's first beta, or SGD's momentum. Unset: the optimizer's own.
    optim.momentum = placeholder(float)
    optim.momentum_dip = 0.0  # How far one_cycle lowers the momentum at the peak learning rate.
    optim.beta2 = placeholder(float)  # Adam's second beta. Unset: the optimizer's own.
    optim.weight_decay = 0.0  # Each step shrinks the weights by this times the learning rate.
    optim.decoupled_decay = True  # As in AdamW. If false, decay is added to the clipped gradient.
    optim.decay_biases = False  # Apply weight decay to vectors as well as matrices.
    optim.clip = 0.0  # Limit the gradient's global norm to this; 0 for no limit.
    optim.schedule = "constant"  # constant, trapezoid, one_cycle, step, or any Optax schedule.
    # The share of the steps over which the learning rate rises, if the schedule has a warm-up.
    optim.warmup = 0.05
    # The learning rate falls after this share of the steps: to 0 (trapezoid) or a tenth (step).
    optim.decay_from = 1 / 3
    optim.schedule_options = ""  # More arguments for an Optax schedule, such as "decay_rate=0.5".
    # Your own schedule: a function from (step, total steps) to a learning rate.
    optim.schedule_function = placeholder(object)
    # Evaluate averaged weights: off, always, recent, or ntasgd (once validation stalls).
    optim.average = "off"
    # ntasgd starts averaging once validation is worse than it was over this many epochs ago.
    optim.average_patience = 5

    config.parallel = parallel = ConfigDict()
    parallel.mode = "jit"  # jit (over a mesh) or pmap. Both use every device.
    parallel.kernel = True  # On one CPU device, train with the C kernels if a compiler is found.
    # On an NVIDIA GPU, train LSTM layers in cuDNN, after checking it against jaxlm's own LSTM.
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
    # Set to speech to remove letter case and punctuation, in training and in every command.
    config.data.normalize = placeholder(str)

    model = config.model
    # lstm, mogrifier, gru, qrnn, or your subclass of jaxlm.models.Cell.
    model.cell = Setting("lstm", object)
    # In place of the built-in model: your subclass of jaxlm.models.LanguageModel.
    model.module = placeholder(object)
    model.embedding_size = 400  # Also the width of the last layer, unless there is a projection.
    model.hidden_size = 1150  # The width of the recurrent layers.
    model.layers = 3  # The number of recurrent layers.
    # Give the last layer hidden_size units, and project its output to embedding_size.
    model.projection = False
    # Add decaying sums of the earlier embeddings to the softmax's input. It suits running text.
    model.context = False
    # The share of tokens that training leaves out of the context layer, to reduce overfitting.
    model.context_dropout = 0.0
    # Half of the units read backwards. Language models refuse it, as they would see their targets.
    model.bidirectional = False
    model.tie_weights = True  # The softmax shares the embedding matrix.
    model.output_bias = True  # The softmax has a bias.
    # The softmax's bias starts at the words' log-frequencies instead of zero.
    model.unigram_bias = False
    # Ids at which an adaptive softmax starts a cluster, such as "2800,20000,76000".
    model.adaptive_cutoffs = ""
    model.embedding_dropout = 0.0  # The dropout rate for whole words of the embedding.
    model.input_dropout = 0.0  # The dropout rate for the embedding's output.
    model.weight_dropout = 0.0  # The dropout rate for the recurrent weights (QRNN: its one matrix).
    model.hidden_dropout = 0.0  # The dropout rate between layers.
    model.output_dropout = 0.0  # The dropout rate for the last layer's output.
    model.zoneout = 0.0  # QRNN only: the chance that a unit keeps its last value.
    model.alpha = 0.0  # The weight of a penalty on large outputs, mean(h²), in the last layer.
    model.alpha_on_dropped = True  # Apply the alpha penalty after dropout, as the paper does.
    model.beta = 0.0  # The weight of a penalty on changes, mean((hₜ - hₜ₋₁)²), before dropout.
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
    gap = " " * 6
    for key in sorted(values, key=lambda key: ("." in key, key)):
        lines.append(f"  {key} = {getattr(values[key], '__name__', values[key])!r}")
        lines += textwrap.wrap(known.get(key, ""), 100, initial_indent=gap, subsequent_indent=gap)
    presets = ", ".join(getattr(import_file(path), "PRESETS", {})) or "none"
    return "\n".join([*lines, "", f"Presets, as in --config=NAME:PRESET: {presets}"])

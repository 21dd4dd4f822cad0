"""From a config to a plan: the steps that training and the rate finder share."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import copy_config, override
from jaxlm.config.storing import chosen_keys, stored_keys, to_stored
from jaxlm.errors import UsageError
from jaxlm.ops import kernels
from jaxlm.tasks.embeddings import read_vectors, start_from_vectors
from jaxlm.tasks.system import make_system
from jaxlm.training.checkpoints import Checkpoints
from jaxlm.training.compilation import use_compilation_cache
from jaxlm.training.devices import join_hosts
from jaxlm.training.optimizers import check_optim
from jaxlm.training.run_folder import RunFolder
from jaxlm.training.task import Plan, Tree


def default_workdir(config: ConfigDict) -> Path:
    """The same for the same command, so that it resumes, and another for other settings or data."""
    stored = to_stored(config)
    sources = [stored["data"][key] for key in ("dir", "train", "valid", "vocabulary")]
    sources += [stored["train"][key] for key in ("init_from", "init_vectors")]
    sources += filter(None, [stored["data"].get("unlabelled")])
    digest = hashlib.sha256(json.dumps([chosen_keys(stored), sources], sort_keys=True).encode()).hexdigest()[:6]
    data = re.sub(r"\W+", "", Path(sources[1] or sources[0] or "builtin").name.partition(".")[0])
    return Path("runs", "-".join(filter(None, [stored["task"].rpartition(":")[2], data, digest])))


def begin(config: ConfigDict) -> ConfigDict:
    """Check a config and join the other hosts. Returns a copy that is ours to change."""
    check_config(config)
    make_system(config)
    join_hosts(config.parallel)
    check_optim(config.optim)
    use_compilation_cache()
    return copy_config(config)


@contextlib.contextmanager
def running(config: ConfigDict) -> Iterator[ConfigDict]:
    """`begin`, and the settings that hold while the model is traced."""
    config = begin(config)
    with kernels.allowed(config.parallel.kernel):
        yield config


def make_plan(config: ConfigDict, folder: RunFolder | None) -> Plan:
    """Read the data. With `train.init_from`, this first sets the inherited keys in `config`."""
    resumed = folder if folder is not None and folder.used else None  # It no longer needs what it started from.
    source = RunFolder(config.train.init_from) if config.train.init_from is not None else None
    vectors_name, inherited = None if resumed else config.train.init_vectors, []
    if source is not None and not resumed and _holds_only_vectors(source, config):
        if vectors_name is not None:
            raise UsageError("train.init_from and train.init_vectors both name word vectors; set only one")
        config.model.embedding_size = source.read_config()["model"]["embedding_size"]
        source, vectors_name = None, config.train.init_from
    if source is not None:
        inherited = _inherit(config, resumed or source)
    if folder is not None:
        folder.check_config(to_stored(config))
    vectors = None if vectors_name is None else read_vectors(vectors_name)
    earlier = resumed or source
    plan = make_system(config).prepare(earlier.path if earlier else None)
    if folder is not None:
        folder.check_data(plan.fingerprint)
    if source is not None and not resumed:
        kept = "tokenizer" if plan.initial_params else "vocabulary"  # A plan with its own start may change the words.
        note = f"Starting from {source.path}, with its {kept}" + "".join(f", {change}" for change in inherited)
        initial = plan.initial_params or functools.partial(_weights_of, source, plan)
        plan = dataclasses.replace(plan, notes=[note, *plan.notes], initial_params=initial)
    return plan if vectors is None else start_from_vectors(plan, vectors, str(vectors_name), config.seed)


def _holds_only_vectors(run: RunFolder, config: ConfigDict) -> bool:
    """A CBOW run is a whole model only to another CBOW run."""
    return run.read_config()["task"] == "cbow" and (run.imported or config.task != "cbow")


def _inherit(config: ConfigDict, run: RunFolder) -> list[str]:
    theirs, changes = stored_keys(run.read_config()), []
    for key in make_system(config).inherited:
        if key in theirs and config[key] != theirs[key]:
            override(config, key, theirs[key])
            changes.append(f"{key}={theirs[key]}")
    return changes


def _weights_of(source: RunFolder, plan: Plan) -> Tree:
    weights, _ = Checkpoints(source.path).best()
    wanted = jax.eval_shape(plan.stages[0].task.init, jax.random.key(0))
    if jax.tree.map(lambda x: x.shape, weights) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(f"the weights of {source.path} do not fit this model; use the config that it was trained with")
    return weights

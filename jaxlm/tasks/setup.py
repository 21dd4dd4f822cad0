"""From a config to a plan: the steps that training and the rate finder share."""

import dataclasses
import hashlib
import json
import re
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import copy_config, flatten, override
from jaxlm.config.storing import fixed_keys, to_stored
from jaxlm.errors import UsageError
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
    sources = [stored["data"][key] for key in ("dir", "train", "valid", "vocabulary")] + [stored["train"]["init_from"]]
    given = {key: value for key, value in fixed_keys(stored).items() if value is not None}
    digest = hashlib.sha256(json.dumps([given, sources], sort_keys=True).encode()).hexdigest()[:6]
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


def make_plan(config: ConfigDict, folder: RunFolder | None) -> Plan:
    """Read the data. With `train.init_from`, this first sets the inherited keys in `config`."""
    resuming = folder is not None and folder.used
    source = RunFolder(config.train.init_from) if config.train.init_from is not None else None
    earlier = folder if resuming else source  # A resumed run no longer needs the one that it started from.
    inherited = _inherit(config, earlier) if source is not None and earlier is not None else []
    if folder is not None:
        folder.check_config(to_stored(config))
    plan = make_system(config).prepare(earlier.path if earlier else None)
    if folder is not None:
        folder.check_data(plan.fingerprint)
    if source is None:
        return plan
    note = f"Starting from {source.path}, with its vocabulary" + "".join(f", {change}" for change in inherited)
    initial = plan.initial_params or (lambda: _weights_of(source, plan))
    return dataclasses.replace(plan, notes=[note, *plan.notes], initial_params=initial)


def _inherit(config: ConfigDict, run: RunFolder) -> list[str]:
    theirs, changes = flatten(run.read_config()), []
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

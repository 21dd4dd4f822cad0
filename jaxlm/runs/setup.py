"""From a config to a plan: the steps that training and the rate finder share."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import FrozenConfig, copy_config, flatten, override
from jaxlm.config.sizing import as_first_released, open_keys
from jaxlm.config.storing import CODE, PUBLISHED, chosen_keys, fixed_keys, lacked_keys, stored_keys, to_stored
from jaxlm.errors import FileError, UsageError
from jaxlm.kernels import policy
from jaxlm.ops.cudnn_trial import with_cudnn
from jaxlm.runs.compilation import compilation_cache
from jaxlm.runs.published import fetch_published
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder, start_folder
from jaxlm.tasks.common.embeddings import read_vectors, start_from_vectors
from jaxlm.tasks.table import system_type
from jaxlm.training.hosts import join_hosts, make_repeatable
from jaxlm.training.optimizers import check_optim
from jaxlm.training.runner import TrainSettings
from jaxlm.training.task import Plan, Tree, ranked_alike


def default_workdir(config: ConfigDict) -> Path:
    """The same for the same command, so that it resumes, and another for other settings or data."""
    check_config(config)
    older = _folder_for(as_first_released(config))
    return older if RunFolder(older).used else _folder_for(config)


def _folder_for(config: ConfigDict) -> Path:
    stored = to_stored(config)
    sources = [stored["data"][key] for key in ("dir", "train", "valid", "vocabulary")]
    sources += [stored["train"][key] for key in ("init_from", "init_vectors")]
    sources += filter(None, [stored["data"].get("unlabelled")])
    digest = hashlib.sha256(json.dumps([chosen_keys(stored), sources], sort_keys=True).encode()).hexdigest()[:6]
    data = re.sub(r"\W+", "", Path(sources[1] or sources[0] or "builtin").name.partition(".")[0])
    return Path("runs", "-".join(filter(None, [str(stored["task"]).rpartition(":")[2], data, digest])))


class Setup:
    """A config, resolved once for its run folder and then frozen, and the one system that is built from it."""

    def __init__(self, given: ConfigDict, folder: RunFolder | None = None) -> None:
        check_config(given)
        if given.parallel.deterministic:
            make_repeatable()
        config, kind, self.folder = copy_config(given), system_type(given.task), folder
        self.resumed = folder if folder is not None and folder.used else None  # It no longer needs its start.
        if self.resumed:
            stored = self.resumed.read_config()
            for key, value in lacked_keys(stored).items():
                if key in flatten(config) and value is not None:
                    override(config, key, value)
            begun = fixed_keys(stored)
            for key in open_keys(config).keys() & begun.keys():
                override(config, key, begun[key])
        if callable(config.task):  # A user's own step may not keep the average that the later defaults evaluate.
            config = as_first_released(config)
        self.source = None if config.train.init_from is None else RunFolder(start_folder(config.train.init_from))
        if self.source and not self.resumed and config.train.init_from.startswith(PUBLISHED):
            fetch_published(config.train.init_from, self.source.path)
        self.vectors = None if self.resumed else config.train.init_vectors
        if self.source is not None and not self.resumed and _holds_only_vectors(self.source, config):
            if self.vectors is not None:
                raise UsageError("train.init_from and train.init_vectors both name word vectors; set only one")
            config.model.embedding_size = self.source.read_config()["model"]["embedding_size"]
            self.source, self.vectors = None, config.train.init_from
        keys = getattr(kind, "inherited", ())
        self.inherited = _inherit(config, keys, self.resumed or self.source) if self.source else []
        # A system of the user's own may fill in keys as it reads its data, and they are stored with the others.
        self.system = kind(config if callable(config.task) else copy_config(config, FrozenConfig))
        join_hosts(config.parallel)
        check_optim(config.optim)
        self.kernels = policy.choose(config.parallel.kernel, config.train.precision)
        if config.parallel.cudnn:
            self.kernels = with_cudnn(self.kernels, config.train.precision)

    @property
    def config(self) -> ConfigDict:
        """It is final once `plan` has read the data."""
        return self.system.config

    @property
    def settings(self) -> TrainSettings:
        return TrainSettings.of(self.config, kernels=self.kernels)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """What holds while the run's functions are compiled. Only the training step has bfloat16 or cuDNN."""
        with compilation_cache(), policy.applied(self.kernels._replace(bfloat16=False, cudnn=False)):
            yield

    def plan(self) -> Plan:
        """Read the data."""
        config, source, earlier = self.config, self.source, self.resumed or self.source
        if self.folder is not None:
            self.folder.check_config(to_stored(config))
        vectors = None if self.vectors is None else read_vectors(self.vectors)
        plan = self.system.prepare(earlier.path if earlier else None)
        plan = ranked_alike(plan, (config.train.best_by, self.system.figures[config.train.best_by]))
        if self.folder is not None:
            self.folder.check_data(plan.fingerprint)
        if source is not None and not self.resumed:
            kept = "tokenizer" if plan.initial_params else "vocabulary"  # A plan's own start may change the words.
            note = ", ".join([f"Starting from {source.path}, with its {kept}", *self.inherited])
            initial = plan.initial_params or functools.partial(_weights_of, source, plan)
            plan = dataclasses.replace(plan, notes=[note, *plan.notes], initial_params=initial)
        return plan if vectors is None else start_from_vectors(plan, vectors, str(self.vectors), config.seed)


def _inherit(config: ConfigDict, keys: Sequence[str], run: RunFolder) -> list[str]:
    """Set these keys as they are in the run. Returns the changes."""
    ours, theirs = stored_keys(to_stored(config)), stored_keys(run.read_config())
    changes = {key: theirs[key] for key in keys if key in theirs and ours[key] != theirs[key]}
    for key, value in changes.items():
        if str(value).startswith(CODE):
            raise FileError(run.path, f"has a {key} of its own; start from the config file that defines it")
        override(config, key, value)
    return [f"{key}={value}" for key, value in changes.items()]


def _holds_only_vectors(run: RunFolder, config: ConfigDict) -> bool:
    """A CBOW run is a whole model only to another CBOW run."""
    return run.read_config()["task"] == "cbow" and (run.imported or config.task != "cbow")


def _weights_of(source: RunFolder, plan: Plan) -> Tree:
    weights, _ = Checkpoints(source.path).best()
    wanted = jax.eval_shape(plan.stages[0].task.init, jax.random.key(0))
    if jax.tree.map(lambda x: x.shape, weights) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(f"the weights of {source.path} do not fit this model; use the config that it was trained with")
    return weights

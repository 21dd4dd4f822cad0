"""From a config to a plan: the steps that training and the rate finder share."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import (
    CHOSEN,
    FILE,
    USER,
    FrozenConfig,
    Setting,
    copy_config,
    flatten,
    origins,
    replace_field,
)
from jaxlm.config.sizing import adjustable, choose, open_keys, use_plain_recipe
from jaxlm.config.storing import CODE, PUBLISHED, run_digest, to_stored
from jaxlm.errors import FileError, UsageError
from jaxlm.kernels import policy
from jaxlm.ops.cudnn_trial import with_cudnn
from jaxlm.runs.compilation import compilation_cache
from jaxlm.runs.importing import fetch_published
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder, start_folder
from jaxlm.tasks.common.embeddings import COUNTS_FILE, read_vectors, start_from_vectors
from jaxlm.tasks.table import system_type
from jaxlm.training.hosts import join_hosts, make_repeatable
from jaxlm.training.optimizers import check_optim
from jaxlm.training.runner import TrainSettings
from jaxlm.training.task import Plan, Tree, ranked_alike


def default_workdir(config: ConfigDict) -> Path:
    """The same for the same command, so that it resumes, and another for other settings or data."""
    check_config(config)
    stored = to_stored(config)
    task = str(stored["task"]).rpartition(":")[2]
    source = Path(stored["data"]["train"] or stored["data"]["dir"] or "builtin")
    data = re.sub(r"\W+", "", source.name.partition(".")[0])
    return Path("runs", "-".join(filter(None, [task, data, run_digest(config)[:8]])))


class Setup:
    """A config, resolved once for its run folder and then frozen, and the one system that is built
    from it.
    """

    def __init__(self, given: ConfigDict, folder: RunFolder | None = None) -> None:
        check_config(given)
        if given.parallel.deterministic:
            make_repeatable()
        # `plan` freezes it, once the corpus has had its say.
        config = self.config = copy_config(given)
        kind = system_type(config.task)
        self.folder = folder
        self.found_used = folder is not None and folder.used
        self.resumed = None  # Only a run with a whole checkpoint no longer needs its start.
        self.source: RunFolder | None = None
        self.notes: list[str] = []
        if folder is not None and self.found_used:
            _choose_as_before(config, folder)
            if Checkpoints(folder.path).any_whole():
                folder.check_files()
                self.resumed = folder
        if callable(config.task):  # Its step may keep no average.
            self.notes += use_plain_recipe(config, "For a task of your own")
        self.vectors = None if self.resumed else config.train.init_vectors
        if config.train.init_from is not None:
            self._start_from(config.train.init_from, getattr(kind, "inherited", ()))
        self.system = kind(config)
        join_hosts(config.parallel)
        check_optim(config.optim)
        self.kernels = policy.choose(config.parallel.kernel, config.train.precision)
        self.precision = config.train.precision
        if self.precision == "auto":
            self.precision = "bfloat16" if self.kernels.bfloat16 else "float32"
        if config.parallel.cudnn:
            self.kernels = with_cudnn(self.kernels, self.precision)

    def _start_from(self, name: str, inherited: Sequence[str]) -> None:
        config = self.config
        if self.resumed:
            _inherit(config, inherited, self.resumed)
            return
        source = RunFolder(start_folder(name))
        if name.startswith(PUBLISHED):
            fetch_published(name, source.path)
        source.check_files()
        if _holds_only_vectors(source, config):
            if self.vectors is not None:
                raise UsageError(
                    "train.init_from and train.init_vectors both name word vectors; set only one"
                )
            _inherit(config, ["model.embedding_size"], source)
            self.vectors = name
        else:
            _inherit(config, inherited, source)
            _hold_out_alike(config, source)
            self.source = source

    @property
    def settings(self) -> TrainSettings:
        return TrainSettings.of(self.config, kernels=self.kernels, precision=self.precision)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """What holds while the run's functions are compiled.

        Only the training step has bfloat16 or cuDNN.
        """
        with (
            compilation_cache(),
            policy.applied(self.kernels._replace(bfloat16=False, cudnn=False)),
        ):
            yield

    def plan(self) -> Plan:
        """Read the data."""
        previous_run = self.resumed or self.source
        if self.folder is not None:
            self.folder.check_config(self.config)
        vectors = None if self.vectors is None else read_vectors(self.vectors)
        plan = self.system.prepare(previous_run.path if previous_run else None)
        config = self.config = copy_config(self.system.config, FrozenConfig)
        if self.folder is not None:
            self.folder.check_config(config)
            self.folder.check_data(plan.fingerprint)
        if plan.objection and not self.resumed:
            raise UsageError(plan.objection)
        best_by = config.train.best_by
        plan = ranked_alike(plan, (best_by, self.system.figures[best_by]))
        if self.source is not None:
            # A plan's own start may change the words.
            kept = "tokenizer" if plan.initial_params else "vocabulary"
            self.notes.append(f"Starting from {self.source.path}, with its sizes and {kept}.")
            initial = plan.initial_params or functools.partial(_weights_of, self.source, plan)
            plan = dataclasses.replace(plan, initial_params=initial)
        plan = dataclasses.replace(plan, notes=[*self.notes, *plan.notes])
        return (
            plan
            if vectors is None
            else start_from_vectors(plan, vectors, str(self.vectors), config.seed)
        )


def _choose_as_before(config: ConfigDict, run: RunFolder) -> None:
    """What jaxlm chose when the run began holds again, and nothing more is chosen."""
    stored = flatten(run.read_config())
    stored_origins = run.read_origins()
    could_change = adjustable(config)
    for key, origin in origins(config).items():
        if origin == FILE and stored_origins.get(key) == CHOSEN:
            choose(config, key, stored[key])
        elif origin == FILE and key in could_change and key not in stored_origins:
            replace_field(config, key, Setting(config[key], object))


def _inherit(config: ConfigDict, keys: Sequence[str], run: RunFolder) -> None:
    """Set these keys as they are in the run.

    Its weights fit no other values, so the user's are refused.
    """
    ours = flatten(to_stored(config))
    theirs = flatten(run.read_config())
    origin_of = origins(config)
    could_change = open_keys(config)
    for key in keys:
        if key not in ours or ours[key] == theirs.get(key, ours[key]):
            if key in could_change:
                choose(config, key, config[key])
            continue
        if str(theirs[key]).startswith(CODE):
            raise FileError(
                run.path, f"has a {key} of its own; start from the config file that defines it"
            )
        if origin_of[key] == USER:
            raise FileError(
                run.path,
                f"has {key}={theirs[key]}, and cannot take {ours[key]}; leave that key out",
            )
        choose(config, key, theirs[key])


def _hold_out_alike(config: ConfigDict, source: RunFolder) -> None:
    """Or this run would validate on lines that its start was trained on."""
    if source.imported:
        return
    stored = source.read_config()
    theirs = stored["data"]
    seed = stored["seed"] if theirs["holdout_seed"] is None else theirs["holdout_seed"]
    if config.data.holdout_seed is None and seed != config.seed:
        choose(config, "data.holdout_seed", seed)
    names = {
        Path(str(data["train"] or data["dir"])).name for data in (to_stored(config)["data"], theirs)
    }
    if len(names) == 1 and origins(config)["data.holdout_by"] == FILE:
        choose(config, "data.holdout_by", theirs["holdout_by"])
    holds_out_more = config.data.holdout > theirs["holdout"]
    if len(names) == 1 and holds_out_more and origins(config)["data.holdout"] == FILE:
        choose(config, "data.holdout", theirs["holdout"])


def _holds_only_vectors(run: RunFolder, config: ConfigDict) -> bool:
    """A CBOW run is a whole model only to another, and only if it can predict text."""
    is_whole = config.task == "cbow" and COUNTS_FILE in run.checksums
    return run.read_config()["task"] == "cbow" and not is_whole


def _weights_of(source: RunFolder, plan: Plan) -> Tree:
    weights, _ = Checkpoints(source.path).best()
    wanted = jax.eval_shape(plan.stages[0].task.init, jax.random.key(0))
    if jax.tree.map(lambda x: x.shape, weights) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(
            f"the weights of {source.path} do not fit this model; "
            "use the config that it was trained with"
        )
    return weights

"""From a config to a plan: the steps that training and the rate finder share.

Whatever needs JAX is imported only when it is used, since a run may have no network.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxlm.config.checks import check_config
from jaxlm.config.loading import frozen
from jaxlm.config.resolving import Facts, resolve
from jaxlm.config.storing import PUBLISHED, run_digest, to_stored
from jaxlm.errors import UsageError
from jaxlm.inference.vectors.embeddings import COUNTS_FILE
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder, start_folder
from jaxlm.tasks.table import system_type
from jaxlm.training.task import Plan, Tree, ranked_alike

if TYPE_CHECKING:
    from jaxlm.training.runner import TrainSettings


def default_workdir(config: ConfigDict) -> Path:
    """The same for the same command, so that it resumes, and another for other settings or data."""
    check_config(config)
    stored = to_stored(config)
    task = str(stored["task"]).rpartition(":")[2]
    source = Path(stored["data"]["train"] or stored["data"]["dir"] or "builtin")
    data = re.sub(r"\W+", "", source.name.partition(".")[0])
    return Path("runs", "-".join(filter(None, [task, data, run_digest(config)[:8]])))


class Setup:
    """A config, what its run folder and its start say about it, and the system built from them."""

    def __init__(self, given: ConfigDict, folder: RunFolder | None = None) -> None:
        check_config(given)
        if given.parallel.deterministic:
            from jaxlm.training.hosts import make_repeatable

            make_repeatable()
        kind = system_type(given.task)
        self.folder = folder
        self.found_used = folder is not None and folder.used
        self.resumed = None  # Only a run with a whole checkpoint no longer needs its start.
        self.source: RunFolder | None = None
        facts = Facts(inherited=kind.inherited)
        if folder is not None and self.found_used:
            facts = dataclasses.replace(facts, begun=folder.as_stored())
            if Checkpoints(folder.path).any_whole():
                folder.check_files()
                self.resumed = folder
        self.vectors = None if self.resumed else given.train.init_vectors
        if given.train.init_from is not None:
            facts = self._with_start(given, facts)
        config = resolve(given, facts).config
        self.system = kind(config)
        self.system._resolve(given, facts)
        if folder is not None and not self.found_used:
            self.system._settle_epochs()
        if self.config.train.epochs:
            self._prepare_devices(config)
        elif folder is None:
            raise UsageError("train.epochs is 0, so there is no network; leave that key out")

    def _prepare_devices(self, config: ConfigDict) -> None:
        from jaxlm.kernels import policy
        from jaxlm.ops.cudnn_trial import with_cudnn
        from jaxlm.training.hosts import join_hosts
        from jaxlm.training.optimizers import check_optim

        join_hosts(config.parallel)
        check_optim(config.optim)
        self.kernels = policy.choose(config.parallel.kernel, config.train.precision)
        self.precision = config.train.precision
        if self.precision == "auto":
            self.precision = "bfloat16" if self.kernels.bfloat16 else "float32"
        if config.parallel.cudnn:
            self.kernels = with_cudnn(self.kernels, self.precision)

    def _with_start(self, given: ConfigDict, facts: Facts) -> Facts:
        if self.resumed:
            return dataclasses.replace(facts, start=facts.begun)
        name = given.train.init_from
        source = RunFolder(start_folder(name))
        if name.startswith(PUBLISHED):
            from jaxlm.runs.importing import fetch_published

            fetch_published(name, source.path)
        source.check_files()
        facts = dataclasses.replace(facts, start=source.as_stored())
        if not _holds_only_vectors(source, given):
            self.source = source
            return facts
        if self.vectors is not None:
            raise UsageError(
                "train.init_from and train.init_vectors both name word vectors; set only one"
            )
        self.vectors = name
        return dataclasses.replace(
            facts, inherited=["model.embedding_size"], starts_from_vectors=True
        )

    @property
    def config(self) -> ConfigDict:
        """Frozen. Once `plan` has read the data, it has every value that the run trains with."""
        return self.system.config

    @property
    def settings(self) -> "TrainSettings":
        from jaxlm.training.runner import TrainSettings

        return TrainSettings.of(self.config, kernels=self.kernels, precision=self.precision)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """What holds while the run's functions are compiled.

        Only the training step has bfloat16 or cuDNN.
        """
        from jaxlm.kernels import policy
        from jaxlm.runs.compilation import compilation_cache

        kernels = self.kernels._replace(bfloat16=False, cudnn=False)
        with compilation_cache(), policy.applied(kernels):
            yield

    def plan(self) -> Plan:
        """Read the data."""
        previous_run = self.resumed or self.source
        if self.folder is not None:
            self.folder.check_config(self.config)
        vectors = None
        if self.vectors is not None:
            from jaxlm.tasks.common import embeddings

            vectors = embeddings.read_vectors(self.vectors)
        plan = self.system.prepare(previous_run.path if previous_run else None)
        plan = self._for_own_steps(plan)
        config = self.config
        if self.folder is not None:
            self.folder.check_config(config)
            self.folder.check_data(plan.fingerprint)
        if plan.objection and not self.resumed:
            raise UsageError(plan.objection)
        best_by = config.train.best_by
        plan = ranked_alike(plan, (best_by, self.system.figures[best_by]))
        notes = [*plan.notes, *self.system._choices]
        if self.source is not None and plan.stages:
            # A plan's own start may change the words.
            kept = "tokenizer" if plan.initial_params else "vocabulary"
            notes.insert(0, f"Starting from {self.source.path}, with its sizes and {kept}.")
            initial = plan.initial_params or functools.partial(_weights_of, self.source, plan)
            plan = dataclasses.replace(plan, initial_params=initial)
        plan = dataclasses.replace(plan, notes=notes)
        if vectors is None:
            return plan
        return embeddings.start_from_vectors(plan, vectors, str(self.vectors), config.seed)

    def _for_own_steps(self, plan: Plan) -> Plan:
        """A step of the user's own keeps an average of the weights only if they set one."""
        if not (callable(self.config.task) and any(stage.make_step for stage in plan.stages)):
            return plan
        self.system._learn(has_own_step=True)
        average = {"average": self.config.optim.average}
        stages = [dataclasses.replace(one, optim=frozen(one.optim, average)) for one in plan.stages]
        return dataclasses.replace(plan, stages=stages)


def _holds_only_vectors(run: RunFolder, config: ConfigDict) -> bool:
    """A CBOW run is a whole model only to another, and only if it can predict text."""
    is_whole = config.task == "cbow" and COUNTS_FILE in run.checksums
    return run.read_config()["task"] == "cbow" and not is_whole


def _weights_of(source: RunFolder, plan: Plan) -> Tree:
    import jax

    weights, _ = Checkpoints(source.path).best()
    wanted = jax.eval_shape(plan.stages[0].task.init, jax.random.key(0))
    if jax.tree.map(lambda x: x.shape, weights) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(
            f"the weights of {source.path} do not fit this model; "
            "use the config that it was trained with"
        )
    return weights

"""What `jaxlm.load` returns for a translator's portable export."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.onnx.portable import DECODER, ENCODER, Session
from jaxlm.tasks.seq2seq.methods import TranslatorMethods
from jaxlm.tasks.seq2seq.search import Decoding, Found, Searcher
from jaxlm.text.datasets.pairs import PairProcessors


class OnnxSearcher(Searcher):
    hypotheses = 320

    def __init__(self, folder: Path, data: DataSettings, length_ratio: float) -> None:
        super().__init__(PairProcessors.load(folder, data), data, length_ratio)
        self._encoder = Session(folder / ENCODER)
        self._decoder = Session(folder / DECODER)

    def _encode(
        self, source: np.ndarray, lengths: np.ndarray
    ) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        """What the decoder attends to, and its first state.

        The empty rows, which come last, are left out.
        """
        lines = np.count_nonzero(lengths)
        names = self._encoder.outputs
        found = self._encoder(names, ids=source[:lines, : lengths.max()], lengths=lengths[:lines])
        memory = dict(zip(names, found, strict=True))
        return memory, [memory.pop(name) for name in self._decoder.state]

    def log_probs(
        self, source: np.ndarray, lengths: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        memory, state = self._encode(source, lengths)
        rows = np.arange(len(state[0]))
        found = np.zeros(targets.shape, np.float32)
        _, ends = np.nonzero(targets == self.processors.target.vocabulary.end)
        for time in range(ends.max() + 1):
            given = {"tokens": inputs[rows, time], "parents": rows, "lines": rows, "count": [1]}
            log_probs, *state = self._decoder(["log_probs"], state, **given, **memory)
            found[rows, time] = log_probs[rows, targets[rows, time]]
        return found

    def beam_search(
        self, source: np.ndarray, lengths: np.ndarray, limits: np.ndarray, how: Decoding
    ) -> Found:
        """The search of `ops.beam_search`, in which only the hypotheses that have not ended take a
        step.
        """
        memory, state = self._encode(source, lengths)
        vocabulary = self.processors.target.vocabulary
        rows = np.arange(len(state[0]))[:, None]
        shape = (len(rows), how.beam)
        width = min(how.beam + len(vocabulary.reserved), len(vocabulary))
        scores = np.where(np.arange(how.beam) == 0, np.zeros(shape, np.float32), -np.inf)
        tokens = np.full(shape, vocabulary.start)
        ended = np.isinf(scores)
        origins = np.broadcast_to(rows, shape)  # Each hypothesis's row of the state.
        fused = how.fusion and how.fusion.network.initial_state(len(rows))
        trace: list[tuple[np.ndarray, ...]] = []
        wanted = ["log_probs", "best_tokens", *(["attention"] if memory else [])]
        while not ended.all():
            live = np.nonzero(~ended)
            kept, parents = np.unique(origins[live], return_inverse=True)
            given = {"tokens": tokens[live], "parents": parents, "lines": live[0], "count": [width]}
            said = self._decoder(wanted, [part[kept] for part in state], **given, **memory)
            every, best, *seen = said[: len(wanted)]
            state = said[len(wanted) :]
            mixed = every
            fusion = how.fusion
            if fusion is not None:
                network = fusion.network
                fluency, fused = network.advance(
                    network.rows_of(fused, origins[live]), fusion.inputs[tokens[live]]
                )
                mixed = every + np.float32(how.lm_weight) * np.asarray(fluency)[:, fusion.ids]
                best = np.argpartition(-mixed, width - 1, axis=1)[:, :width]

            # A hypothesis offers its best tokens. If it has ended, or must, it offers only the
            # last: the end token.
            offered = np.full((*shape, width + 1), vocabulary.end)
            steps = np.zeros(shape, np.int64)
            offered[~ended, :width] = best
            steps[live] = np.arange(len(best))
            closing = (ended | (len(trace) >= limits[rows]))[..., None]
            barred = (closing != (np.arange(width + 1) == width)) | np.isin(
                offered, vocabulary.reserved
            )
            gains = np.where(
                barred, -np.inf, np.where(ended[..., None], 0, mixed[steps[..., None], offered])
            )
            totals = (scores[..., None] + gains).reshape(len(rows), -1)
            chosen = np.argsort(-totals, axis=1, kind="stable")[:, : how.beam]
            scores = totals[rows, chosen]
            places, choices = np.divmod(chosen, width + 1)
            tokens = np.where(np.isfinite(scores), offered[rows, places, choices], vocabulary.end)
            origins = steps[rows, places]
            log_probs = np.where(ended[rows, places], 0, every[origins, tokens])
            trace.append(
                (places, tokens, log_probs, seen[0][origins] if seen else np.zeros((*shape, 0)))
            )
            ended = tokens == vocabulary.end
        return Found.following(scores, *map(np.stack, zip(*trace, strict=True)))


class PortableTranslator(TranslatorMethods):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(
            config, folder, OnnxSearcher(folder, DataSettings.of(config), settings["length_ratio"])
        )

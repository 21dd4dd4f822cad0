"""The default translator in PyTorch: a bidirectional layer, a decoder layer, additive attention and
a tied softmax.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from jaxlm.text.corpus.vocabulary import Vocabulary


class TorchTranslator(nn.Module):
    def __init__(self, params: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """It starts from a copy of jaxlm's weights."""
        super().__init__()
        self.settings = settings
        self.weights = nn.ParameterDict(
            {
                name: torch.tensor(np.array(value))
                for name, value in params.items()
                if "encoder" not in name
            }
        )
        gates, width = params["encoder_0"]["input_weight"].shape
        self.encoder = nn.LSTM(width, gates // 4, batch_first=True, bidirectional=True)
        for name, suffix in (("encoder_0", "l0"), ("reverse_encoder", "l0_reverse")):
            layer = params[name]
            values = layer["input_weight"], layer["hidden_weight"], layer["bias"], 0 * layer["bias"]
            for theirs, value in zip(
                ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), values, strict=True
            ):
                getattr(self.encoder, f"{theirs}_{suffix}").data = torch.tensor(np.array(value))

    def _embed(self, table: str, ids: Tensor) -> Tensor:
        x = functional.embedding(ids, self.weights[table]) * self.settings["embedding_scale"]
        return functional.dropout(x, self.settings["input_dropout"], self.training)

    def _encode(self, source: Tensor, lengths: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The memory (values, keys, padding) and the state (h, c, context), with a beam axis."""
        packed = rnn.pack_padded_sequence(
            self._embed("source_embedding", source), lengths, True, enforce_sorted=False
        )
        outputs, finals = self.encoder(packed)
        values, _ = rnn.pad_packed_sequence(outputs, batch_first=True)
        padding = torch.arange(values.shape[1]) >= lengths[:, None, None]
        h, c = (torch.cat(tuple(final), dim=1)[:, None] for final in finals)
        return [values, functional.linear(values, self.weights["attention_key"]), padding], [
            h,
            c,
            torch.zeros_like(h),
        ]

    def _gate_inputs(self, ids: Tensor) -> Tensor:
        weights = self.weights
        return functional.linear(
            self._embed("embedding", ids), weights["decoder_input"], weights["decoder_0_bias"]
        )

    def _step(self, memory: list[Tensor], state: list[Tensor], inputs: Tensor) -> list[Tensor]:
        values, keys, padding = memory
        h, c, context = state
        weights = self.weights
        i, f, g, o = (
            inputs + functional.linear(torch.cat([context, h], 2), weights["decoder_0_weight"])
        ).chunk(4, 2)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        query = functional.linear(h, weights["attention_query"])
        scores = (keys[:, None] + query[:, :, None]).tanh() @ weights["attention_vector"]
        return [h, c, scores.masked_fill(padding, -1e30).softmax(2) @ values]

    def _logits(self, outputs: Tensor) -> Tensor:
        outputs = functional.dropout(outputs, self.settings["output_dropout"], self.training)
        features = functional.linear(outputs, self.weights["projection"])
        return functional.linear(features, self.weights["embedding"], self.weights["softmax_bias"])

    def loss(self, batch: Mapping[str, Tensor], smoothing: float) -> Tensor:
        """The mean over the targets.

        The batch is cut to its longest line, and the softmax skips all padding.
        """
        memory, state = self._encode(batch["source"], batch["source_lengths"])
        outputs = []
        longest = int(batch["lengths"].max())
        for inputs in self._gate_inputs(batch["inputs"][:, :longest]).split(1, dim=1):
            state = self._step(memory, state, inputs)
            outputs.append(torch.cat([state[0], state[2]], dim=2))
        real = torch.arange(longest) < batch["lengths"][:, None]
        logits = self._logits(torch.cat(outputs, dim=1)[real])
        targets = batch["targets"][:, :longest][real]
        return functional.cross_entropy(logits, targets.long(), label_smoothing=smoothing)

    @torch.inference_mode()
    def search(
        self,
        sources: Sequence[np.ndarray],
        limits: Sequence[int],
        vocabulary: Vocabulary,
        beam: int,
    ) -> list[list[int]]:
        """jaxlm's search with a length penalty of 1, except that a line leaves the batch once its
        beam has ended.
        """
        ids = rnn.pad_sequence([torch.tensor(source) for source in sources], batch_first=True)
        memory, state = self._encode(ids, torch.tensor([len(source) for source in sources]))
        lines = torch.arange(len(sources))
        limit = torch.tensor(limits)
        end = vocabulary.end
        paths = torch.full((len(sources), 1, 1), vocabulary.start)
        scores = torch.zeros(len(sources), 1)
        ended = torch.zeros(len(sources), 1, dtype=torch.bool)
        found = {}
        while len(lines):
            state = self._step(memory, state, self._gate_inputs(paths[:, :, -1]))
            log_probs = self._logits(torch.cat([state[0], state[2]], dim=2)).log_softmax(2)
            log_probs[:, :, vocabulary.reserved] = -torch.inf
            gains, tokens = log_probs.topk(beam)
            closing = ended | (paths.shape[2] > limit[lines, None])
            gains[closing] = -torch.inf
            tokens[closing] = end
            gains[:, :, 0] = torch.where(
                closing, log_probs[:, :, end].masked_fill(ended, 0), gains[:, :, 0]
            )
            scores, chosen = (scores[:, :, None] + gains).flatten(1).topk(beam)
            rows = torch.arange(len(lines))[:, None]
            parents = chosen // beam
            paths = torch.cat(
                [paths[rows, parents], tokens.flatten(1).gather(1, chosen)[:, :, None]], dim=2
            )
            state = [part[rows, parents] for part in state]
            ended = paths[:, :, -1] == end
            done = ended.all(1)
            if done.any():
                best = (scores[done] / (paths[done] != end).sum(2)).argmax(1)
                for line, path in zip(
                    lines[done].tolist(), paths[done, best].tolist(), strict=True
                ):
                    found[line] = path[1 : path.index(end)]
                lines, paths, scores, ended = (x[~done] for x in (lines, paths, scores, ended))
                memory, state = ([x[~done] for x in some] for some in (memory, state))
        return [found[line] for line in range(len(sources))]

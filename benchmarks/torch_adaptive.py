"""A PyTorch LSTM with `AdaptiveLogSoftmaxWithLoss`, as the peer on a large corpus.

It has jaxlm's batches and schedule, a sparse embedding, fused AdamW, and bfloat16 where the
processor has that.
"""

import itertools
import time
from typing import Any

import torch
from torch import nn

from jaxlm.text.batching.windows import LineWindows
from jaxlm.text.corpus.ids import Corpus

CUTOFFS = (1000, 3000, 9000, 27_000, 81_000)
RATE = 0.006


class AdaptiveLstm(nn.Module):
    def __init__(self, words: int, embedding: int, hidden: int, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.embedding = nn.Embedding(words, embedding, sparse=True)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        cutoffs = [cutoff for cutoff in CUTOFFS if cutoff < words]
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(hidden, words, cutoffs, 2.0, head_bias=True)
        self.dense = [*self.lstm.parameters(), *self.softmax.parameters()]
        self.optimizers = (
            torch.optim.AdamW(self.dense, RATE, (0.8, 0.99), weight_decay=0.03, fused=True),
            torch.optim.SparseAdam(self.embedding.parameters(), RATE, (0.8, 0.99)),
        )
        self.state: Any = None

    def log_probs(self, batch: dict[str, Any]) -> torch.Tensor:
        """Of the real targets. The state is carried on from the last batch."""
        inputs, targets, lengths, fresh = map(torch.from_numpy, batch.values())
        has_bfloat16 = self.training and torch.cpu._is_avx512_bf16_supported()
        state = self.state and tuple(part.detach() * ~fresh[:, None] for part in self.state)
        with torch.autocast("cpu", enabled=has_bfloat16):
            outputs, self.state = self.lstm(self.embedding(inputs), state)
        real = torch.arange(inputs.shape[1]) < lengths[:, None]
        return self.softmax(outputs[real].float(), targets[real].long()).output

    def step(self, batch: dict[str, Any], rate: float) -> None:
        self.zero_grad()
        (-self.log_probs(batch).mean()).backward()
        nn.utils.clip_grad_norm_(self.dense, 0.25, foreach=True)
        for optimizer, factor in zip(self.optimizers, (1, 2), strict=True):
            optimizer.param_groups[0]["lr"] = factor * rate
            optimizer.step()

    def fit(self, corpus: Corpus, seconds: float) -> None:
        start = time.perf_counter()
        for epoch in itertools.count():
            windows = LineWindows(corpus, self.rows, 16, False, (0, epoch))
            for index in range(len(windows.shapes)):
                done = (time.perf_counter() - start) / seconds
                if done >= 1:
                    return
                rate = RATE * min(done / 0.05, 1, 1.5 * (1 - done))
                self.step(windows.read(index, range(self.rows)), rate)

    @torch.inference_mode()
    def total_loss(self, corpus: Corpus) -> float:
        """Each line is read from a zero state."""
        self.eval()
        self.state = None
        windows = LineWindows(corpus, self.rows, 16, False)
        batches = (windows.read(index, range(self.rows)) for index in range(len(windows.shapes)))
        return -sum(float(self.log_probs(batch).sum()) for batch in batches)

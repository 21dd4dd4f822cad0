"""An AWD-LSTM in PyTorch, on `nn.LSTM`'s own kernels.

The benchmarks and the equivalence tests share it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class TorchQRNN(nn.Module):
    """One product for all the steps, and then the recurrence in a loop, like pytorch-qrnn without
    its CUDA kernel.
    """

    def __init__(self, inputs: int, units: int, window: int) -> None:
        super().__init__()
        self.linear = nn.Linear(window * inputs, 3 * units)
        self.window = window

    def forward(self, x: Any, state: Any) -> tuple[Any, Any]:
        cell, previous = state or (x.new_zeros(()), torch.zeros_like(x[0]))
        source = (
            torch.cat([x, torch.cat([previous[None], x[:-1]])], dim=2) if self.window == 2 else x
        )
        z, f, o = self.linear(source).chunk(3, dim=2)
        f = f.sigmoid()
        cells = []
        for added, kept in zip((f * z.tanh()).unbind(), (1 - f).unbind(), strict=True):
            cell = torch.addcmul(added, kept, cell)
            cells.append(cell)
        return o.sigmoid() * torch.stack(cells), (cell, x[-1])


class TorchContext(nn.Module):
    """A context layer. Its weights are to be loaded."""

    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(6, units))
        self.bias = nn.Parameter(torch.zeros(6))
        self.decay = nn.Parameter(torch.zeros(3 * width))
        self.scale = nn.Parameter(torch.zeros(3 * width))

    def forward(self, embedded: Any, outputs: Any, state: Any) -> tuple[Any, Any]:
        read, write = (
            functional.linear(outputs, self.weight, self.bias).sigmoid()[..., None].chunk(2, dim=2)
        )
        state = 0 if state is None else state
        kept = self.decay.sigmoid()
        steps = []
        for added in (write * embedded[:, :, None]).flatten(2):
            state = added + kept * state
            steps.append(state)
        sums = functional.rms_norm(
            torch.stack(steps).unflatten(2, (3, -1)), embedded.shape[2:], eps=1e-5
        )
        return (read * sums * self.scale.view(3, -1)).sum(2), state


class TorchAWD(nn.Module):
    """Its parameters have the names that `jaxlm export --format=safetensors` writes."""

    def __init__(self, vocab_size: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        width = settings["embedding_size"]
        hidden = [settings["hidden_size"]] * (settings["layers"] - 1)
        last = settings["hidden_size"] if settings["projection"] else width
        self.embedding = nn.Embedding(vocab_size, width)
        self.rnns = nn.ModuleList(
            TorchQRNN(a, b, 1 if depth else 2)
            if settings["cell"] == "qrnn"
            else getattr(nn, settings["cell"].upper())(a, b)
            for depth, (a, b) in enumerate(zip([width, *hidden], [*hidden, last], strict=True))
        )
        if settings["projection"]:
            self.projection = nn.Linear(last, width, bias=False)
            self.norm = nn.RMSNorm(width, eps=1e-5)
        if settings["context"]:
            self.context = TorchContext(width, last)
        self.decoder = nn.Linear(width, vocab_size)
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(
        self, ids: Any, state: list[Any], masks: Mapping[str, Any] | None = None
    ) -> tuple[Any, Any, list[Any]]:
        """Time first.

        Returns the features, the last layer's outputs and the state. Masks are drawn unless given.
        """

        def drop(x: Any, name: str, shape: tuple[int, ...], index: Any = ...) -> Any:
            if not self.training:
                return x
            keep = 1 - self.settings[name.partition("_")[0] + "_dropout"]
            return (
                x
                * (masks[name] if masks else (torch.rand(shape, device=x.device) < keep) / keep)[
                    index
                ]
            )

        x = embedded = drop(
            self.embedding(ids), "embedding", (self.embedding.num_embeddings, 1), ids
        )
        carried = []
        for depth, rnn in enumerate(self.rnns):
            x = drop(x, f"hidden_{depth}" if depth else "input", x.shape[1:])
            name = "linear.weight" if isinstance(rnn, TorchQRNN) else "weight_hh_l0"
            weight = drop(rnn.get_parameter(name), f"weight_{depth}", rnn.get_parameter(name).shape)
            x, last = torch.func.functional_call(rnn, {name: weight}, (x, state[depth]))
            carried.append(
                tuple(part.detach() for part in last) if isinstance(last, tuple) else last.detach()
            )
        y = top = x
        if self.settings["projection"]:
            top = drop(x, "hidden_last", x.shape[1:])
            y = self.norm(self.projection(top))
        if self.settings["context"]:
            recalled, sums = self.context(embedded, top, state[-1])
            y = y + recalled
            carried = [*carried, sums.detach()]
        return drop(y, "output", y.shape[1:]), x, carried

    def losses(
        self, ids: Any, targets: Any, state: list[Any], masks: Any = None
    ) -> tuple[Any, Any, list[Any]]:
        """The cross-entropy, the same with both penalties, and the state."""
        dropped, raw, state = self(ids, state, masks)
        loss = functional.cross_entropy(self.decoder(dropped.flatten(0, 1)), targets.flatten())
        alpha = (
            self.settings["alpha"]
            * (dropped if self.settings["alpha_on_dropped"] else raw).square().mean()
        )
        return (
            loss,
            loss + alpha + self.settings["beta"] * (raw[1:] - raw[:-1]).square().mean(),
            state,
        )

"""Arrays in Orbax's form.

It is slow to import, so this module is imported only when it is needed.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from jaxlm.store.progress import Tree


class _SeparateWrites(ocp.type_handlers.NumpyHandler):
    """Each array gets its own event loop.

    A failure closes a shared one, and the other writes then print tracebacks.
    """

    async def serialize(
        self, values: Sequence[Any], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        futures = []
        for i in range(len(values)):
            futures += await super().serialize([values[i]], [infos[i]], args and [args[i]])
        return futures


def _writer(items: Iterable[str]) -> Any:
    unused = jax.Array, ocp.type_handlers.ArrayHandler()  # Orbax warns if there is none.
    types = ocp.type_handlers.create_type_handler_registry((np.ndarray, _SeparateWrites()), unused)
    handlers = ocp.DefaultCheckpointHandlerRegistry()
    for item in items:
        handlers.add(
            item, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(type_handler_registry=types)
        )
    return ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))


def start_writing(folder: Path, items: Mapping[str, Tree]) -> Any:
    """Each item gets a folder of its own.

    They are on disk once the result's `close` has returned.
    """
    writer = _writer(items)
    writer.save(
        folder,
        args=ocp.args.Composite(**{key: ocp.args.PyTreeSave(tree) for key, tree in items.items()}),
    )
    return writer


def read(folder: Path) -> Tree:
    restored = ocp.PyTreeCheckpointHandler().restore(
        epath.Path(folder), args=ocp.args.PyTreeRestore()
    )
    return jax.tree.map(np.asarray, restored)

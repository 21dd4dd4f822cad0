"""Arrays in Orbax's form.

It is slow to import, so this module is imported only when it is needed.
"""

from collections.abc import Mapping, Sequence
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


def start_writing(folder: Path, items: Mapping[str, Tree]) -> Any:
    """Each item gets a folder of its own.

    They are on disk once the result's `close` has returned.
    """
    unused = jax.Array, ocp.type_handlers.ArrayHandler()  # Orbax warns if there is none.
    types = ocp.type_handlers.create_type_handler_registry((np.ndarray, _SeparateWrites()), unused)
    handlers = ocp.DefaultCheckpointHandlerRegistry()
    for item in items:
        handler = ocp.PyTreeCheckpointHandler(type_handler_registry=types)
        handlers.add(item, ocp.args.PyTreeSave, handler)
    writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))
    saves = {item: ocp.args.PyTreeSave(tree) for item, tree in items.items()}
    writer.save(folder, args=ocp.args.Composite(**saves))
    return writer


def read(folder: Path) -> Tree:
    handler = ocp.PyTreeCheckpointHandler()
    restored = handler.restore(epath.Path(folder), args=ocp.args.PyTreeRestore())
    return jax.tree.map(np.asarray, restored)

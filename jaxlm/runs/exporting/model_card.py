"""The README of a portable export, as the Hugging Face Hub shows it."""

import json
from collections.abc import Sequence
from typing import Any

_USES = {
    "classifier": ("text-classification", 'classify("some text").label'),
    "seq2seq": ("translation", 'translate("some text")'),
}
_LANGUAGE_MODEL = ("text-generation", 'score("some text").perplexity')


def model_card(task: str, result: dict[str, Any], labels: Sequence[str]) -> str:
    """`result` is the run's. Each label is a quoted string in a block of code, so it stays text."""
    pipeline, call = _USES.get(task, _LANGUAGE_MODEL)
    parts = [
        f"---\nlibrary_name: jaxlm\npipeline_tag: {pipeline}\ntags: [onnx]\n---",
        f"# A jaxlm model for {pipeline.replace('-', ' ')}",
        "It needs jaxlm with the `hub` extra. Give this folder, or its name on the Hub:",
        f'```python\nimport jaxlm\nmodel = jaxlm.load("hf://OWNER/NAME")\nprint(model.{call})\n```',
    ]
    rows = [
        f"| {title} | {name} | {value:.4f} |"
        for split, title in {"valid": "validation", "test": "test"}.items()
        for name, value in (result.get(split) or {}).items()
        if isinstance(value, float)
    ]
    if rows:
        table = "\n".join(["| texts | figure | value |", "| --- | --- | --- |", *rows])
        parts += ["## Figures", "These were measured at the end of training.", table]
    if labels:
        quoted = (json.dumps(label, ensure_ascii=False) for label in labels)
        parts += ["## Labels", "\n".join(f"    {label}" for label in quoted)]
    return "\n\n".join(parts) + "\n"

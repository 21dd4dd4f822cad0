"""From the `data.*` keys to a task's splits: `splits`, `documents` and `pairs`."""

"""From the `data.*` keys to a task's splits: `splits`, `document_splits` and `pairs`."""

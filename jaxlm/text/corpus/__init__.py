"""From tokens to cached ids. The ways in are `TextProcessor` and `Corpus`."""

"""From tokens to cached ids. The ways in are `codec.Codec` and `ids.Corpus`."""

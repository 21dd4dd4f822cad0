"""The one reader and writer of records. `sources.Source` reads, and `writing` writes them back."""

"""From files, data sets and Python objects to records. The way in is `sources.Source`."""

"""Writing a table back with more columns. The way in is `tables.write_with_columns`."""

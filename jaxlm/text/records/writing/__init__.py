"""Writing records back as they were stored, with any new columns. The way in is `answers`."""

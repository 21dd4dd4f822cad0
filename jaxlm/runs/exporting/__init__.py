"""Writing a loaded run as a portable export, or for other tools."""

"""The HTML report, in `page.py`, and its plots, in `drawings.py`."""

"""The HTML report (`page`), its pieces (`html`), and the plots (`word_map`, `heat_maps`)."""

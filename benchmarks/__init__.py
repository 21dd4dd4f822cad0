"""Each benchmark runs jaxlm and a peer side by side. docs/benchmarks.md has the methods."""

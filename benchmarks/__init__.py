"""Each benchmark runs jaxlm and a peer side by side.

Run them from the checkout: python -m benchmarks.NAME
"""

"""Configs: the shared keys, loading and overriding, checking, and storing.

Nothing here imports JAX.
"""

from jaxlm.config.keys import base_config, language_model_config
from jaxlm.config.loading import Setting, get_config, with_preset

__all__ = ["Setting", "base_config", "get_config", "language_model_config", "with_preset"]

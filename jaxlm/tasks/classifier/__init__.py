"""The ULMFiT text classifier."""

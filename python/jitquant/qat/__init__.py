"""Quantization-aware training: fake quantizers, their place in a model, and its conversion."""

"""Observers, and the choice of each layer's scheme and weight from what they saw."""

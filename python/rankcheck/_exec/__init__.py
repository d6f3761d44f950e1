"""Gives each Python process under `rankcheck exec` the virtual GPUs, once it imports torch."""

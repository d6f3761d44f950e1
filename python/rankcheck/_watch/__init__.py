"""Sets up each Python process of a watched command: its devices, its rank and its probe.

What `startup` imports does not import torch, and must load in whatever Python 3 the command happens
to use. The rest follows when the process imports torch.
"""

"""The probe of `rankcheck watch`. It records what a script does; harness/checks judges that.

Every Python process of the command loads `startup`, `endings`, `launchers`, `originals`,
`patching`, `places`, `trace` and `trials`. Those do not import torch, and must load in whatever
Python 3 the command happens to use. The rest follows when the process imports torch.
"""

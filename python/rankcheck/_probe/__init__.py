"""The probe: it records what a Python rank does, and harness/checks judges that.

The modules here are what all recorders share. `values` is the recorder of `run`, and stores whole
tensors. `digests` is that of `watch`, and stores a few numbers for each. Nothing here is public.
"""

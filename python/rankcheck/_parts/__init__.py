"""The parts of rankcheck that link LibTorch, which has no stable C++ ABI.

Each is compiled when a command first needs it, for the torch at hand, and then kept in a cache.
Nothing here imports torch.
"""

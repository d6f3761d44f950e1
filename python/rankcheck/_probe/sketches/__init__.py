"""The recorder of `rankcheck compare`: it makes runs of one script comparable, and records them.

Two runs are comparable if they take each step from the same weights (`steps`), on the same inputs
(`inputs`), under the same conditions (`conditions`). Of each tensor it keeps a sketch (`pieces`).
harness/checks/comparison judges what it records.
"""

"""The recorder of `compare --resume`: finds the script's checkpoint, and records the steps after.

It changes nothing that the script computes, but for seeding the generators and, in the one run that
measures rounding, nudging the weights. harness/checks/comparison/resume.cpp judges the records.
"""

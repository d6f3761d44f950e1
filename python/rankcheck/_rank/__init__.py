"""The rank server of a Python trainer, and the ranks that it forks. Nothing here is public."""

"""The rank server and the probe for Python trainers. Nothing here is public."""

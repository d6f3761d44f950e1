"""The recorder of `rankcheck run`. docs/files.md describes its events."""

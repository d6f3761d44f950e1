"""The recorder of `rankcheck run`. docs/traces.md describes its events."""

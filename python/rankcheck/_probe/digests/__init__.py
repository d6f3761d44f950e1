"""The recorder of `rankcheck watch`. harness/trace/script_events.h has its events."""

"""rankcheck tells you whether a trainer is still correct when it runs on several ranks."""

"""The built-in trainers: `--trainer NAME` runs NAME_trainer.py. They are examples, not an API."""

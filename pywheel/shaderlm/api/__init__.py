"""The chat pipeline, and one thin translator for each protocol."""

"""The chat pipeline, and one thin translator per protocol."""

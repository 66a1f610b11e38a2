"""Runs an untrusted Jinja template within a budget, and tells the characters that it wrote from those it was given."""

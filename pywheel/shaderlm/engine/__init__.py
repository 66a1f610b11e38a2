"""Scheduling, the paged cache and sampling: prompt tokens in, token events out."""

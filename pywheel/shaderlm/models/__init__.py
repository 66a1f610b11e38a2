"""Shared layers, and one short file per family that composes them."""

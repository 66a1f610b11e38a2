"""Reads a model's output, as it arrives, into reasoning, content and tool calls."""

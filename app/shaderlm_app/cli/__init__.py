"""The `shaderlm` command: one module for each group of commands."""

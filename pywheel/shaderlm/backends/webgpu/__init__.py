"""Runs a graph on WebGPU, natively and in the page."""

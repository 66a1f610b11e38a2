"""Back ends that run a graph: WebGPU, and NumPy as its oracle and fallback."""

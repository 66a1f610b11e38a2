"""Model files: byte sources, GGUF, quant formats and the safetensors import."""

"""Pictures: decoding, resizing, and each family's encoder."""

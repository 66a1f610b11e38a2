"""Tokenizers, chat templates, the output parser and grammars. No GPU, no I/O."""

"""The op vocabulary, graph building, fusion and the memory plan."""

"""Each protocol reads its JSON into a request, and writes the events of the reply as its own."""

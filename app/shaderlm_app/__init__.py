"""The native side of shaderlm: the command line, the HTTP server and the desktop app."""

"""The desktop app: the chat UI in a window, on the native engine, with the APIs served beside it."""

from shaderlm_app.desktop.launch import run_desktop

__all__ = ["run_desktop"]

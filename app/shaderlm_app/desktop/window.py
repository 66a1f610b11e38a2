"""Shows the UI: in a window of its own where pywebview can make one, and otherwise in the browser."""

import logging
import os
import signal
import sys
import webbrowser

from shaderlm.home import data_home


def _has_screen() -> bool:
    """Without one, Qt aborts the process and `webbrowser` starts a text browser."""
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def show_window(url: str) -> bool:
    """Blocks the main thread until the window is closed. False if there cannot be one."""
    if not _has_screen():
        return False
    try:
        import webview
    except ImportError:
        return False
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Qt's web view ends the process if root asks for its sandbox
        os.environ.setdefault("QTWEBENGINE_DISABLE_SANDBOX", "1")
    logging.getLogger("pywebview").setLevel(logging.CRITICAL)  # it logs a traceback for each toolkit that it lacks
    webview.settings["ALLOW_DOWNLOADS"] = True  # exports
    webview.settings["ALLOW_FILE_URLS"] = False
    webview.create_window("shaderlm", url, width=1180, height=800, min_size=(380, 500), text_select=True, zoomable=True)
    # Python's own handlers would not run while the toolkit has the main thread.
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        webview.start(private_mode=False, storage_path=str(data_home() / "window"))
    except webview.WebViewException:
        return False
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return True


def open_browser(url: str) -> None:
    if _has_screen() or os.environ.get("BROWSER"):
        webbrowser.open(url)

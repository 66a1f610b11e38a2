"""Drive a stock Firefox over Marionette, its own automation protocol. Playwright needs a patched build."""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PREFERENCES = {
    "marionette.port": 0,
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "dom.max_script_run_time": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
START_SECONDS = 120
SCRIPT_SECONDS = 3600  # with no limit at all, Marionette returns null in place of a promise's result


def find_firefox():
    return os.environ.get("SHADERLM_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")


class FirefoxTab:
    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._receive()
        self._call("WebDriver:NewSession", timeouts={"script": SCRIPT_SECONDS * 1000})

    def goto(self, url):
        self._call("WebDriver:Navigate", url=url)

    def evaluate(self, function, argument=None):
        """Call a JavaScript function, given as source, in the page, and await its result."""
        script = f"return ({function})(arguments[0]);"
        return self._call("WebDriver:ExecuteScript", script=script, args=[argument])["value"]

    def screenshot(self):
        return base64.b64decode(self._call("WebDriver:TakeScreenshot", full=False)["value"])

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise RuntimeError(f"{command}: {error['message']}")
        return result

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            if not byte:
                raise ConnectionError("Firefox closed the connection")
            length += byte
        return json.loads(self._stream.read(int(length)))


def wait_for_port(profile, process):
    file, deadline = profile / "MarionetteActivePort", time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if file.exists() and (text := file.read_text().strip()):
            return int(text)
        time.sleep(0.1)
    raise RuntimeError("Firefox did not start")


@contextmanager
def firefox_tab():
    """A tab of a headless Firefox with WebGPU and an empty profile."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        profile = Path(folder)
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in PREFERENCES.items()]
        (profile / "user.js").write_text("\n".join(lines))
        command = [find_firefox(), "--headless", "--marionette", "--no-remote", "--profile", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                with socket.create_connection(("127.0.0.1", wait_for_port(profile, process))) as connection:
                    yield FirefoxTab(connection)
            finally:
                process.terminate()

"""Who may call: the checks of Host, Origin and the API key."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from shaderlm.api.failures import Failure
from shaderlm_app.server.settings import ServerSettings, is_loopback

_PREFLIGHT_SECONDS = 600


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


class Guards:
    def __init__(self, settings: ServerSettings) -> None:
        self._key = settings.api_key
        self._hosts = {_host_name(host) or host for host in (settings.host, *settings.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    def check_source(self, headers: Headers, local_address: str) -> Failure | None:
        """Any web page can make a browser call this machine, and by DNS rebinding even read the answer."""
        host, origin = headers.get("host", ""), headers.get("origin")
        name = _host_name(host)
        if not name or not (is_loopback(name) or name == local_address or self._hosts & {name, "*"}):
            return Failure(403, f"The Host {host[:200]!r} is not allowed; see --allow-host.", "forbidden_host")
        if origin is None or origin.lower().partition("://")[2] == host.lower() or self._allows(origin):
            return None
        return Failure(403, f"The Origin {origin[:200]!r} is not allowed; see --allow-origin.", "forbidden_origin")

    def check_key(self, headers: Headers) -> Failure | None:
        if self._key is None:
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else "")
        if any(secrets.compare_digest(key.encode(), self._key.encode()) for key in offered):
            return None
        message = "The API key is missing or wrong; send it as a bearer token or as x-api-key."
        return Failure(401, message, "invalid_api_key", headers={"www-authenticate": "Bearer"})

    def cors_headers(self, headers: Headers) -> dict[str, str]:
        origin = headers.get("origin")
        if origin is None or not self._allows(origin):
            return {}
        granted = {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": "retry-after",
            "vary": "origin",
        }
        if "access-control-request-method" in headers:
            granted |= {
                "access-control-allow-methods": "GET, HEAD, POST",
                "access-control-allow-headers": headers.get("access-control-request-headers", ""),
                "access-control-allow-private-network": "true",
                "access-control-max-age": str(_PREFLIGHT_SECONDS),
            }
        return granted

    def _allows(self, origin: str) -> bool:
        return bool(self._origins & {origin.lower(), "*"})

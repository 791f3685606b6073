"""Lets in only those who have the link, and takes actions only from this site's own pages."""

import hmac
import ipaddress
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

from flask import Flask, Response, redirect, request
from werkzeug.wrappers import Response as AnyResponse

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AccessGuard:
    """Checks every request. The link's `token` is exchanged for a cookie on the first visit."""

    def __init__(self, app: Flask, host_names: Collection[str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self._cookie_value = secrets.token_urlsafe(32)
        self._form_key = secrets.token_urlsafe(32)
        # Browsers send a cookie to every port of its host, so each UI needs its own name.
        self._cookie_name = f"cartwheel-{secrets.token_hex(4)}"
        self._host_names = {"localhost", *(name.lower() for name in host_names)}
        app.before_request(self._check)
        app.after_request(_with_headers)
        app.jinja_env.globals["form_key"] = self._form_key

    def _check(self) -> AnyResponse | None:
        if not self._is_our_host():
            return _refusal(400, "This UI does not go by that host name. Add it with --allow-host.")
        if request.method == "GET" and _is_same(request.args.get("token"), self.token):
            return self._let_in()
        if not _is_same(request.cookies.get(self._cookie_name), self._cookie_value):
            return _refusal(
                401,
                "Open the whole link that `cartwheel ui` printed, or ask whoever runs it for that "
                "link. There is a new one each time that it starts.",
            )
        if request.method not in ("GET", "HEAD") and not self._is_from_our_form():
            return _refusal(
                403, "That request did not come from this UI. Reload the page, and try again."
            )
        return None

    def _is_our_host(self) -> bool:
        """Guard against DNS rebinding, which needs a host name: any IP address is safe."""
        with suppress(ValueError):
            name = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
            return is_named(name, self._host_names) or bool(ipaddress.ip_address(name))
        return False

    def _is_from_our_form(self) -> bool:
        """A browser's own word comes first, so that a form outlives a restart of the UI."""
        if (site := request.headers.get("Sec-Fetch-Site")) is not None:
            return site == "same-origin"
        return _is_same(request.form.get("form_key"), self._form_key)

    def _let_in(self) -> AnyResponse:
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
        path = quote(f"{request.script_root}/{request.path.lstrip('/')}")
        response = redirect(f"{path}?{query}" if query else path, 303)
        response.set_cookie(
            self._cookie_name,
            self._cookie_value,
            path=request.script_root or "/",
            secure=request.is_secure,
            httponly=True,
            samesite="Lax",
        )
        return response


def is_named(host: str, names: Collection[str]) -> bool:
    """As in a certificate, `*.example.org` stands for any name directly below that."""
    return host.lower() in names or f"*.{host.lower().partition('.')[2]}" in names


def _is_same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _refusal(status: int, text: str) -> Response:
    return Response(text + "\n", status, mimetype="text/plain")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response

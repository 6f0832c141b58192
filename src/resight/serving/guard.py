"""Who may ask, and how much they may send."""

import re
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 64 * 2**20
PUBLIC = {"/", "/page.js", "/health", "/openapi.json"}  # they tell nothing of the gallery

_TOO_LARGE = f"A request may hold {MOST_BYTES // 2**20} MiB at most."
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None):
        self._app, self._expected = app, token and f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_the_limit() -> Message:  # a chunked request states no length
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if refusal := self._refusal(Headers(scope=scope), scope["path"]):
            app = JSONResponse({"detail": refusal[1]}, refusal[0])
        return await app(scope, receive_within_the_limit, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> tuple[int, str] | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # A page could point a name of its own at this machine, and so pass for the same origin.
        if not (self._expected or _LOOPBACK.fullmatch(host)):
            return 403, "Without a token, this server answers only as localhost or 127.0.0.1."
        if path not in PUBLIC:
            site = headers.get("sec-fetch-site")
            is_own = (
                site in ("same-origin", "none")
                if site
                else not origin or origin.partition("://")[2] == host
            )
            if not is_own:
                return 403, "Other web pages may not use this server."
            given = headers.get("authorization", "").encode()
            if self._expected and not compare_digest(given, self._expected):
                return 401, "Send the token, as the header Authorization: Bearer TOKEN."
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            return 413, _TOO_LARGE
        return None

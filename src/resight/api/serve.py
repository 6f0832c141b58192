"""`resight serve`: a model and a gallery over HTTP."""

import os
import secrets
from collections.abc import Callable
from functools import partial

from resight.catalogue.opening import open_gallery
from resight.catalogue.photos import warn_of_bare_items, warn_of_doubts
from resight.catalogue.removal import remove
from resight.config.backbones import OwnBackbone
from resight.errors import InputError, require_extra
from resight.events import Listener, log_notes
from resight.files import Place
from resight.gallery import Gallery
from resight.gallery.entries import Name
from resight.matching.decision import Strictness
from resight.runs import load
from resight.serving.listening import listening_socket
from resight.signals import on_signals, stop_at_once

_SECONDS_TO_STOP = 3  # for the requests that are under way


def serve(
    run: Place,
    *,
    gallery: Place | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    far: float | None = None,
    threshold: float | None = None,
    device: str | None = None,
    backbone: OwnBackbone | None = None,
    on_event: Listener = log_notes,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve until interrupted. `on_ready` is given the URL.

    Clients must send the `token`, or RESIGHT_TOKEN. Given neither, only loopback is served, with a
    new token that is part of the URL.
    """
    require_extra("serve", "serve", "fastapi", "uvicorn", "python_multipart")
    import uvicorn

    from resight.serving.app import create_app
    from resight.serving.guard import Guard

    token, usual = token or os.environ.get("RESIGHT_TOKEN"), Strictness(far, threshold)
    # Uvicorn passes a signal on once it has stopped, and the gallery must still be closed.
    with on_signals(stop_at_once), listening_socket(host, port, token) as listener:
        model = load(run, device, backbone)
        if not model.size:
            raise InputError("The server takes photos, and this model takes vectors.")
        warn_of_doubts(model, usual.rate, on_event)
        # Two connections, so that searches go on during a write.
        with (
            open_gallery(run, gallery, model, True) as writer,
            Gallery(writer.path, model) as reader,
        ):
            warn_of_bare_items(reader, on_event)
            app = create_app(model, reader, writer, usual, partial(_remove, writer))
            secret = token or secrets.token_urlsafe(24)
            address, port = listener.getsockname()[:2]
            address = f"[{address}]" if ":" in address else address
            on_ready(f"http://{address}:{port}/" + ("" if token else f"?token={secret}"))
            config = uvicorn.Config(
                Guard(app, secret, is_local=not token),
                log_level="warning",
                proxy_headers=False,
                ws="none",
                timeout_graceful_shutdown=_SECONDS_TO_STOP,
            )
            uvicorn.Server(config).run([listener])


def _remove(gallery: Gallery, name: Name) -> int:
    return remove(gallery, name).items if gallery.list(name) else 0

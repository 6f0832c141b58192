"""The HTTP interface."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files as package_files
from typing import Annotated, Literal

from fastapi import FastAPI, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from resight.config.reading import SimilarNames
from resight.data.duplicates import fingerprints
from resight.data.names import SimilarName
from resight.data.thumbnails import jpeg
from resight.errors import InputError
from resight.gallery import Answer, Gallery
from resight.gallery.database import Unavailable
from resight.gallery.details import checked_where
from resight.gallery.entries import Name
from resight.matching.decision import Strictness, Verified
from resight.metrics.calibration import Threshold
from resight.models.embedder import Embedder
from resight.serving.batcher import Batcher
from resight.serving.intake import MOST_BYTES, Intake
from resight.serving.uploads import MOST_FILES, MOST_PIXELS, Decoder

Far = Annotated[float | None, Query(gt=0, le=1, description="The share of strangers to let pass")]
Least = Annotated[float | None, Query(ge=0, le=1, description="The least probability for a match")]
Encounters = Annotated[
    list[str] | None, Form(description="One for each file. Equal ones get one answer")
]
Conditions = Annotated[list[str] | None, Query(description="Such as side=left")]


class Embeddings(BaseModel):
    embeddings: list[list[float]]


class ShownMatch(BaseModel):
    """An item. `name` is "unknown" unless `known`. `label` is the item's name in either case."""

    name: Name
    score: float
    known: bool
    label: Name
    id: int
    thumbnail: str | None


class ShownCandidate(BaseModel):
    """An individual, with its item that is nearest."""

    name: Name
    probability: float
    id: int
    thumbnail: str | None


class ShownAnswer(BaseModel):
    probe: str
    decision: Literal["match", "unsure", "unknown"]
    name: Name
    known: bool
    candidates: list[ShownCandidate]
    matches: list[ShownMatch]


class Searched(BaseModel):
    answers: list[ShownAnswer]
    threshold: Threshold


def create_app(
    model: Embedder,
    reader: Gallery,
    writer: Gallery,
    usual: Strictness,
    remove: Callable[[Name], int],
) -> FastAPI:
    """It asks for no token: put a `Guard` round it. `remove` takes a name out of the `writer`."""
    assert model.size
    limits = (
        f"{MOST_FILES} photos, {MOST_BYTES // 2**20} MiB, and {MOST_PIXELS // 10**6} megapixels"
    )
    about = f"Send photos as the multipart field `files`: up to {limits} in any but a JPEG."
    # The interactive pages would load scripts from elsewhere.
    app = FastAPI(title="resight", description=about, docs_url=None, redoc_url=None)
    app.add_middleware(Intake)
    app.add_exception_handler(InputError, _explained)
    app.add_exception_handler(OSError, _explained)
    app.add_exception_handler(RequestValidationError, _explained)
    decoded, embedded = Decoder(model.size), Batcher(model.tuned_for(10**6).embed_inputs)
    # Writes wait in a thread of their own, so that they cannot take all those that searches need.
    writes = ThreadPoolExecutor(1)
    page, script = (
        package_files(__package__).joinpath(f"page.{kind}").read_bytes() for kind in ("html", "js")
    )

    def strictness(far: float | None, threshold: float | None) -> Strictness:
        return usual if far is threshold is None else Strictness(far, threshold)

    @app.post("/embed")
    async def embed(files: list[UploadFile]) -> Embeddings:
        """A row of length 1 for each photo."""
        return Embeddings(embeddings=(await embedded((await decoded(files)).pixels)).tolist())

    @app.post("/search")
    async def search(
        files: list[UploadFile],
        encounter: Encounters = None,
        k: Annotated[int, Query(ge=1, le=100)] = 5,
        far: Far = None,
        threshold: Least = None,
        where: Conditions = None,
    ) -> Searched:
        """Who is in each photo? Thumbnails are JPEGs in base 64."""
        pixels, keypoints = await decoded(files, model.uses_keypoints)
        vectors, probes = await embedded(pixels), [file.filename or "" for file in files]
        asked, together = strictness(far, threshold), None
        if encounter and len(encounter) != len(files):
            raise HTTPException(
                400, f"Send an encounter for each of the {len(files)} files, or none."
            )
        if encounter:
            together = [name or row for row, name in enumerate(encounter)]

        def searched() -> Searched:
            wanted = checked_where(where, reader.values)
            answers = reader.identify(
                vectors,
                k,
                **vars(asked),
                encounters=together,
                sources=probes,
                keypoints=keypoints,
                where=wanted,
            )
            shown = [_shown(answer, reader) for answer in answers]
            return Searched(answers=shown, threshold=reader.threshold(asked.rate))

        return await asyncio.to_thread(searched)

    @app.post("/verify")
    async def verify(files: list[UploadFile], far: Far = None, threshold: Least = None) -> Verified:
        """Are these two photos of one individual?"""
        if len(files) != 2:
            raise HTTPException(400, f"Send two photos, not {len(files)}.")
        pixels, keypoints = await decoded(files, model.uses_keypoints)
        first, second = await embedded(pixels)
        return Verified.of(first, second, model.calibrated, strictness(far, threshold), keypoints)

    @app.post("/why", response_class=Response)
    async def why(files: list[UploadFile], id: Annotated[int, Query(ge=1, lt=2**63)]) -> Response:
        """A JPEG of one photo beside a candidate's item, with their matching points joined."""
        if len(files) != 1:
            raise HTTPException(400, f"Send one photo, not {len(files)}.")
        (probe,) = (await decoded(files, keypoints=True)).keypoints or []
        if not (picture := await asyncio.to_thread(reader.why, probe, id)):
            raise HTTPException(404, "The gallery has no picture of that item.")
        return Response(picture, media_type="image/jpeg")

    @app.post("/enroll")
    async def enroll(
        files: list[UploadFile],
        name: Annotated[str, Form(max_length=200)],
        similar_names: Annotated[SimilarNames | None, Form()] = None,
        detail: Annotated[list[str] | None, Form(description="Such as side=left")] = None,
    ) -> dict[str, list[int]]:
        """Add photos under a name. Once this has answered, they are on the disk.

        A new name that is like a known one gets 409, unless `similar_names` says what to do.
        """
        pixels, keypoints = await decoded(files, model.uses_keypoints)
        vectors, sources = await embedded(pixels), [file.filename for file in files]
        cells = [text.partition("=") for text in detail or []]
        if not all(heading.strip() and value.strip() for heading, _, value in cells):
            raise HTTPException(400, "A detail is a heading and a value, as in side=left.")
        details = [{heading: value.strip() for heading, _, value in cells}] * len(files)

        def added() -> list[int]:
            with writer.transaction():
                (meant,) = writer.names_meant([name], similar_names)
                entries = vectors, meant, sources, map(jpeg, pixels), keypoints, details
                return writer.add_photos(fingerprints(pixels), *entries).ids

        return {"ids": await asyncio.wrap_future(writes.submit(added))}

    @app.get("/identities")
    def identities() -> list[dict[str, Name]]:
        """Each name, and its number of photos."""
        return [{"name": name, "items": items} for name, items in reader.names().items()]

    @app.delete("/identities")  # for a name that no path can hold
    @app.delete("/identities/{name:path}")
    async def remove_identity(name: str) -> dict[str, int]:
        """Wipe all of an individual's items from the gallery's files, and its run's."""
        removal = writes.submit(lambda: remove(writer.name_for(name)))
        if not (removed := await asyncio.wrap_future(removal)):
            raise HTTPException(404, "Nobody in the gallery has that name.")
        return {"removed": removed}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    app.add_route("/", lambda _: HTMLResponse(page))
    app.add_route("/page.js", lambda _: Response(script, media_type="text/javascript"))
    return app


def _shown(answer: Answer, gallery: Gallery) -> ShownAnswer:
    """The models leave out each item's source, which would name the server's folders."""
    fields = answer.summary()
    for item in fields["candidates"] + fields["matches"]:
        item["thumbnail"] = b64encode(gallery.thumbnail(item["id"]) or b"").decode() or None
    return ShownAnswer(**fields)


def _explained(_: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        return JSONResponse({"detail": f"The gallery cannot be used: {error.reason}."}, 503)
    if isinstance(error, OSError):
        return JSONResponse(
            {"detail": f"Nothing is changed: {os.strerror(error.errno or 0)}."}, 503
        )
    if isinstance(error, SimilarName):
        question = f"Is {error.typed!r} the {error.known!r} who is in the gallery?"
        how = "Send similar_names as merge if so, and as keep if not."
        return JSONResponse({"detail": f"{question} {how}", "known": error.known}, 409)
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would echo the upload
        problems = (f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()[:3])
        return JSONResponse({"detail": " ".join(problems)}, 422)
    return JSONResponse({"detail": str(error)}, 400)

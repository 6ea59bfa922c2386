"""The HTTP interface. A client sends pixels, and can name no path or address."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from hoi_d2 import __version__
from hoi_d2.errors import HOIError

if TYPE_CHECKING:
    from hoi_d2.app.service import Service
    from hoi_d2.inference.predictor import HOIPredictor

MAX_BYTES = 64 * 2**20
MAX_REQUESTS = 32
SECONDS_TO_UPLOAD = 60

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": _FORM},
        "application/octet-stream": {"schema": _BINARY},
    },
}
_EXAMPLE = {
    **{"file_name": "1.jpg", "width": 640, "height": 427},
    "instances": [
        {"box": [212.4, 60.1, 330.0, 371.5], "label": "person", "score": 0.99},
        {"box": [180.2, 322.8, 421.7, 398.0], "label": "surfboard", "score": 0.97},
    ],
    "interactions": [{"subject": 0, "object": 1, "verb": "ride", "score": 0.91}],
}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The record", "content": {"application/json": {"example": _EXAMPLE}}},
    400: {"description": "The photo or the phrases cannot be used. `detail` says why."},
    413: {"description": f"The body is over {MAX_BYTES >> 20} MiB."},
    503: {"description": f"{MAX_REQUESTS} requests are waiting already."},
}


class Question(BaseModel, extra="forbid"):
    verbs: str | None = Field(None, description='Phrases to look for: "pet dog, play guitar".')
    threshold: float | None = Field(None, ge=0, le=1, description="The lowest score to keep.")


def create_app(service: "Service", local_names: Sequence[str] = ()) -> FastAPI:
    """With `local_names`, a request for another host or from another site's page is refused."""
    app = FastAPIOffline(
        title="hoi_d2",
        version=__version__,
        summary="Who does what with which object",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        max_body_size=MAX_BYTES,
        dependencies=[Depends(_same_origin)] if local_names else [],
    )
    if local_names:
        # A web site could otherwise reach the server by pointing its own name at this machine.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=local_names)
    app.add_exception_handler(HOIError, lambda _, e: JSONResponse({"detail": str(e)}, 400))
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    places = asyncio.Semaphore(MAX_REQUESTS)

    async def place() -> AsyncIterator[None]:
        if places.locked():
            raise HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})
        async with places:
            yield

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready, however busy it is."""
        return {"status": "ok", "version": __version__}

    @app.post(
        "/predict",
        dependencies=[Depends(place)],
        responses=_RESPONSES,
        openapi_extra={"requestBody": _BODY},
    )
    async def predict(request: Request, question: Annotated[Question, Query()]) -> Response:
        """Send one photo as the body, or as a form's file. The options may be in the form too."""
        try:
            async with asyncio.timeout(SECONDS_TO_UPLOAD):
                name, content, question = await _read(request, question)
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {SECONDS_TO_UPLOAD} s.") from None
        loop = asyncio.get_running_loop()

        def job(predictor: "HOIPredictor") -> bytes:
            # Clients that gave up waiting must not hold up those who came after them.
            if asyncio.run_coroutine_threadsafe(request.is_disconnected(), loop).result():
                raise ClientDisconnect
            record = predictor(content, threshold=question.threshold)
            return msgspec.json.encode(record.replace(file_name=name).to_dict())

        return Response(await service.run(job, question.verbs), media_type="application/json")

    return app


async def _same_origin(request: Request) -> None:
    own = f"http://{request.headers['host']}"
    if request.headers.get("origin", own) != own:
        raise HTTPException(403, "Pages from another origin may not use this server.")


def _refuse_repeats(options: Sequence[tuple[str, object]]) -> None:
    if len(dict(options)) < len(options):
        raise HOIError("An option is given twice. Put commas between several phrases.")


async def _read(request: Request, question: Question) -> tuple[str, bytes, Question]:
    """The photo's name and content, and the question with what the form adds to it."""
    _refuse_repeats(request.query_params.multi_items())
    # curl calls any body a URL-encoded form, so only this type counts as one.
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return "", await request.body(), question
    async with request.form(max_files=1, max_fields=8) as form:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if not files:
            raise HOIError(
                "The form has no file, or is cut off. With curl, send -F file=@photo.jpg."
            )
        _refuse_repeats(form.multi_items())
        typed = {key: value for key, value in form.items() if isinstance(value, str) and value}
        try:
            question = Question.model_validate(question.model_dump() | typed)
        except ValidationError as error:
            raise RequestValidationError(error.errors(include_url=False)) from None
        return files[0].filename or "", await files[0].read(), question


class Server:
    """Creating one takes the port, so that a busy one is reported before a model is loaded."""

    def __init__(self, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise HOIError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from error
        number, port = self._socket.getsockname()[:2]
        name = f"[{number}]" if ":" in number else number
        self.address = f"http://{name}:{port}"
        is_local = ipaddress.ip_address(number).is_loopback
        self._local_names = [name, "localhost", host] if is_local else []
        self._server: uvicorn.Server | None = None
        self._is_stopped = False

    def run(self, predictor: "HOIPredictor", on_ready: Callable[[], object]) -> None:
        """Returns after `stop`, once the requests in hand are answered."""
        from hoi_d2.app.service import Service

        service = Service(predictor)
        try:
            service.warm_up()
            app = create_app(service, self._local_names)
            self._server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
            self._server.should_exit = self._is_stopped
            on_ready()
            self._server.run([self._socket])
        finally:
            self._socket.close()
            service.close()

    def stop(self) -> None:
        self._is_stopped = True
        if self._server:
            self._server.should_exit = True

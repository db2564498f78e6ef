"""The review page's server. It listens on loopback, and answers its own page alone."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from thaw.annotation.queue import AnnotationQueue, Reviewer
from thaw.annotation.store import VoteStore
from thaw.runtime.workspace import Workspace
from thaw.stages.propose import proposed
from thaw_core.errors import InputError
from thaw_core.similarity.proposing import CANDIDATES

MAX_BODY_BYTES = 4096
_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' http: https:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ReviewerRequest(Reviewer):
    task: str


class AnswerRequest(ReviewerRequest):
    key: Annotated[int, Field(ge=0, le=CANDIDATES)]


def serve(workspace: Workspace, port: int, votes: int) -> None:
    if votes < 1:
        raise InputError(f"--votes cannot be {votes}: ask for one or more.")
    tasks, store = proposed(workspace), VoteStore(workspace)
    catalog = Path(workspace.plans["similar"].sources["items"].path)
    store.create()
    try:
        listener = socket.create_server((_HOSTS[0], port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}): give --port another.") from error
    app = application(AnnotationQueue(tasks, store, votes, catalog.parent))
    print(f"Open http://{_HOSTS[0]}:{listener.getsockname()[1]}/ to review.", flush=True)
    print(f"Each answer is saved at once, in {store.path}. Ctrl-C stops the server.", flush=True)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def application(desk: AnnotationQueue) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.middleware("http")(_guarded)

    @app.exception_handler(InputError)
    def store_failed(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": f"That was not saved. {error}"}, 503)

    def require(task: str) -> None:
        if task not in desk.tasks:
            raise HTTPException(409, "The tasks have changed. Reload this page.")

    @app.post("/next")
    def next_task(reviewer: Reviewer) -> dict[str, Any]:
        return desk.view(reviewer)

    @app.post("/answer")
    def answer(given: AnswerRequest) -> dict[str, Any]:
        require(given.task)
        replaced = desk.answer(given, given.task, given.key)
        return desk.view(given) | {"replaced": replaced}

    @app.post("/undo")
    def undo(given: ReviewerRequest) -> dict[str, Any]:
        require(given.task)
        desk.undo(given, given.task)
        return desk.view(given, given.task)

    @app.get("/picture/{task}/{place}")
    def picture(task: str, place: int) -> FileResponse:
        require(task)
        if not 0 <= place <= CANDIDATES or not (path := desk.picture(task, place)):
            raise HTTPException(404)
        return FileResponse(path)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def _guarded(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
    """Another site's page can aim a request here, or point its own name at this address."""
    headers, host = request.headers, request.headers.get("host", "")
    is_ours = host.partition(":")[0] in _HOSTS
    is_ours &= headers.get("origin", f"http://{host}") == f"http://{host}"
    if request.method == "POST":
        # A browser sends this type from elsewhere only if we allow it, which we never do.
        is_ours &= headers.get("content-type", "").startswith("application/json")
        is_ours &= int(headers.get("content-length", MAX_BODY_BYTES)) < MAX_BODY_BYTES
    response = await call(request) if is_ours else PlainTextResponse("Not thaw's own page.", 403)
    response.headers.update(_HEADERS)
    return response

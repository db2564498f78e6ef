"""The review page's server. It listens on loopback, and rejects requests from other web pages."""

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
from thaw.stages.propose import read_review_tasks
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
    """Serve a folder's review tasks until Ctrl-C.

    Each task is offered until it has `votes` votes.
    """
    if votes < 1:
        raise InputError(f"--votes cannot be {votes}: ask for one or more.")
    tasks, store = read_review_tasks(workspace), VoteStore(workspace)
    catalog = Path(workspace.plans["similar"].sources["items"].path)
    store.create()
    try:
        listener = socket.create_server((_HOSTS[0], port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}): give --port another.") from error
    app = create_app(AnnotationQueue(tasks, store, votes, catalog.parent))
    print(f"Open http://{_HOSTS[0]}:{listener.getsockname()[1]}/ to review.", flush=True)
    print(f"Each answer is saved at once, in {store.path}. Ctrl-C stops the server.", flush=True)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def create_app(queue: AnnotationQueue) -> FastAPI:
    """Build the web app: the static page, and the endpoints that it calls."""
    app = FastAPI(openapi_url=None)
    app.middleware("http")(_reject_cross_site)

    @app.exception_handler(InputError)
    def store_failed(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": f"That was not saved. {error}"}, 503)

    def require(task: str) -> None:
        if task not in queue.tasks:
            raise HTTPException(409, "The tasks have changed. Reload this page.")

    @app.post("/next")
    def next_task(reviewer: Reviewer) -> dict[str, Any]:
        return queue.view(reviewer)

    @app.post("/answer")
    def answer(request: AnswerRequest) -> dict[str, Any]:
        require(request.task)
        replaced = queue.answer(request, request.task, request.key)
        return queue.view(request) | {"replaced": replaced}

    @app.post("/undo")
    def undo(request: ReviewerRequest) -> dict[str, Any]:
        require(request.task)
        queue.undo(request, request.task)
        return queue.view(request, request.task)

    @app.get("/picture/{task}/{place}")
    def picture(task: str, place: int) -> FileResponse:
        require(task)
        if not 0 <= place <= CANDIDATES or not (path := queue.picture(task, place)):
            raise HTTPException(404)
        return FileResponse(path)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def _reject_cross_site(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Guard against cross-site request forgery and DNS rebinding, and add security headers."""
    headers, host = request.headers, request.headers.get("host", "")
    is_allowed = host.partition(":")[0] in _HOSTS
    is_allowed &= headers.get("origin", f"http://{host}") == f"http://{host}"
    if request.method == "POST":
        # A cross-origin JSON request needs a CORS preflight, which is never granted.
        is_allowed &= headers.get("content-type", "").startswith("application/json")
        is_allowed &= int(headers.get("content-length", MAX_BODY_BYTES)) < MAX_BODY_BYTES
    response = (
        await call_next(request) if is_allowed else PlainTextResponse("Not thaw's own page.", 403)
    )
    response.headers.update(_HEADERS)
    return response

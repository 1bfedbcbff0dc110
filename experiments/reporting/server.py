"""`reangle dashboard`: the HTTP API and the server, which listens only on 127.0.0.1."""

import socket
import tempfile
import threading
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
)
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from reangle.errors import ReangleError
from reangle.experiments.reporting import row_data
from reangle.experiments.reporting.collection import (
    Collection,
    describe_collection,
    get_row_id,
    has_run_files,
    list_collections,
)
from reangle.experiments.reporting.comparison import Row
from reangle.experiments.reporting.discovery import Scanner
from reangle.experiments.reporting.gallery import find_test_images
from reangle.experiments.reporting.page import PLOTLY_PATH, describe_config_differences, render_page
from reangle.experiments.reporting.snapshots import check_inside, check_run_links
from reangle.experiments.reporting.sweeps import STUDY_FILE, describe_sweep
from reangle.experiments.reporting.tables import format_latex

HOST = "127.0.0.1"
MAX_BODY_BYTES = 64 * 2**20
_MAX_STORED_PHOTOS = 8


class _SameOriginMiddleware:
    """Rejects a request that a browser sends for a page of another origin."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            own_origin = f"http://{headers['host']}"
            is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
            if headers.get("origin", own_origin) != own_origin or not is_own_site:
                app = PlainTextResponse(f"cross-origin request; open {own_origin} directly", 403)
        await app(scope, receive, send)


class _Api:
    """The endpoints. A request names collections and rows by id, never by path."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner, self.scan = scanner, scanner.scan()
        self.page = render_page("reangle")
        self.photos: dict[str, Any] = {}  # the most recent uploads' crops, in memory only
        self.scan_lock, self.model_lock = threading.Lock(), threading.Lock()

    def get_page(self, request: Request) -> Response:
        return HTMLResponse(self.page, headers={"X-Frame-Options": "DENY"})

    def get_index(self, request: Request) -> Response:
        with self.scan_lock:
            scan = self.scan = self.scanner.scan()
        return JSONResponse(
            {"collections": list_collections(scan.collections), "problems": scan.problems}
        )

    def get_collection(self, request: Request) -> Response:
        return JSONResponse(describe_collection(self._find_collection(request)))

    def get_config(self, request: Request) -> Response:
        collection = self._find_collection(request)
        for row in filter(has_run_files, collection.rows):
            check_run_links(row.runs[0], self.scanner.roots)
        return JSONResponse(describe_config_differences(collection))

    def get_sweep(self, request: Request) -> Response:
        collection = self._find_collection(request)
        if collection.category != "sweep" or collection.directory is None:
            raise HTTPException(404, f"{collection.comparison.title}: not a sweep")
        check_inside(collection.directory / STUDY_FILE, self.scanner.roots)
        return JSONResponse(describe_sweep(collection.directory))

    def get_latex(self, request: Request) -> Response:
        comparison, query = self._find_collection(request).comparison, request.query_params
        row_ids = query.get("rows", "").split(",")
        rows_by_id = {get_row_id(row): row for row in comparison.rows}
        rows = [rows_by_id[row_id] for row_id in row_ids if row_id in rows_by_id]
        return JSONResponse(format_latex(replace(comparison, rows=rows), query.getlist("metric")))

    def get_curves(self, request: Request) -> Response:
        return JSONResponse(row_data.read_row_curves(self._find_row(request.path_params["row"])))

    def get_samples(self, request: Request) -> Response:
        return JSONResponse(row_data.read_row_samples(self._find_row(request.path_params["row"])))

    def get_images(self, request: Request) -> Response:
        row, index = self._find_row(request.path_params["row"]), request.path_params["index"]
        for path in find_test_images(row, index).get(index, {}).values():
            check_inside(path, self.scanner.roots)
        return JSONResponse(row_data.read_sample_images(row, index))

    async def post_figure(self, request: Request) -> Response:
        from reangle.experiments.reporting import figures  # matplotlib is slow to import

        try:
            chart, file_format = await request.json(), request.path_params["format"]
        except ValueError:
            raise ReangleError("chart: expected JSON") from None
        content = await run_in_threadpool(figures.render_figure, chart, file_format)
        return Response(content, media_type=figures.MEDIA_TYPES[file_format])

    async def post_photo(self, request: Request) -> Response:
        name, content = request.query_params.get("name", "photo"), await request.body()
        return JSONResponse(await run_in_threadpool(self._store_photo, name, content))

    def get_orbit(self, request: Request) -> Response:
        from reangle.experiments.reporting.viewer import render_orbit  # imports PyTorch

        if (photo := self.photos.get(request.path_params["photo"])) is None:
            raise HTTPException(404, "the photo is no longer in memory; choose it again")
        row_id = request.path_params["row"]
        model = None if row_id == "starter" else self._find_row(row_id).runs[0].model
        with self.model_lock:  # one model in memory at a time
            return JSONResponse(render_orbit(photo, model))

    def _store_photo(self, name: str, content: bytes) -> str:
        from reangle.experiments.reporting.viewer import crop_person  # imports PyTorch

        photo_id = uuid.uuid4().hex
        with self.model_lock, tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "photo")).write_bytes(content)
            try:
                self.photos[photo_id] = crop_person(path)
            except ReangleError as error:
                raise ReangleError(str(error).replace(str(path), name)) from None
            self.photos = dict(list(self.photos.items())[-_MAX_STORED_PHOTOS:])
        return photo_id

    def _find_collection(self, request: Request) -> Collection:
        collection_id = request.path_params["collection"]
        for collection in self.scan.collections:
            if collection.id == collection_id:
                return collection
        raise HTTPException(404, f"collection {collection_id}: not found")

    def _find_row(self, row_id: str) -> Row:
        for row in (row for collection in self.scan.collections for row in collection.rows):
            if get_row_id(row) == row_id and has_run_files(row):
                for run in row.runs:
                    check_run_links(run, self.scanner.roots)
                return row
        raise HTTPException(404, f"run {row_id}: not found")


def create_app(directories: Iterable[Path]) -> Starlette:
    """Return the dashboard of the runs under `directories`, as an ASGI application."""
    api = _Api(Scanner(directories))

    def report_error(request: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error), 422)

    return Starlette(
        routes=[
            Route("/", api.get_page),
            Route("/plotly.js", lambda request: FileResponse(PLOTLY_PATH)),
            Route("/api/index", api.get_index),
            Route("/api/collections/{collection}", api.get_collection),
            Route("/api/collections/{collection}/config", api.get_config),
            Route("/api/collections/{collection}/sweep", api.get_sweep),
            Route("/api/collections/{collection}/latex", api.get_latex),
            Route("/api/rows/{row}/curves", api.get_curves),
            Route("/api/rows/{row}/samples", api.get_samples),
            Route("/api/rows/{row}/images/{index:int}", api.get_images),
            Route("/api/rows/{row}/orbits/{photo}", api.get_orbit),
            Route("/api/figures/{format}", api.post_figure, methods=["POST"]),
            Route("/api/photos", api.post_photo, methods=["POST"]),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, [HOST, "localhost"], www_redirect=False),
            Middleware(_SameOriginMiddleware),
        ],
        exception_handlers={ReangleError: report_error, OSError: report_error},
        max_body_size=MAX_BODY_BYTES,
    )


def create_server(directories: Iterable[Path], port: int) -> tuple[uvicorn.Server, socket.socket]:
    """Return the server and its listening socket. With `port` 0, the OS selects a free port."""
    if not 0 <= port <= 65535:
        raise ReangleError(f"--port={port}: expected 0 to 65535")
    config = uvicorn.Config(
        create_app(directories), log_level="warning", ws="none", timeout_graceful_shutdown=1
    )
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise ReangleError(f"--port={port}: {error.strerror}; choose another port") from None
    return uvicorn.Server(config), listener

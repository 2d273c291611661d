"""All routes, behind the guard."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from tackroom.core import VERSION
from tackroom.core.errors import TackroomError
from tackroom.server import api, console, outside
from tackroom.server.guard import NO_PAGES, reported
from tackroom.server.problems import Problem


def routes() -> FastAPI:
    app = FastAPI(title="tackroom", version=VERSION, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.include_router(api.router)
    app.include_router(outside.router)
    app.include_router(console.router, include_in_schema=False)
    for kind in (TackroomError, Problem, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    return app


async def _answer(request: Request, error: Exception) -> Response:
    problem = await reported(request, error)
    response = (
        problem.response() if request.url.path.startswith(NO_PAGES) else await console.problem_page(request, problem)
    )
    response.headers.update(error.headers or {} if isinstance(error, HTTPException) else {})
    return response

"""The console."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from tackroom.server.problems import Problem

router = APIRouter()


async def problem_page(request: Request, problem: Problem) -> Response:
    return problem.response()

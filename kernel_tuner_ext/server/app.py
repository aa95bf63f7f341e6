"""The routes."""

import asyncio
from concurrent.futures import Executor
from importlib import resources
from typing import Any

import jinja2
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from kernel_tuner_ext import __version__
from kernel_tuner_ext.errors import InputError, KteError
from kernel_tuner_ext.server.gate import refusal
from kernel_tuner_ext.server.schema import Answer, Health, Job, Refusal, answer_for
from kernel_tuner_ext.workflows.evaluation.evaluator import Evaluator
from kernel_tuner_ext.workflows.evaluation.result import Source

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {
        401: "The secret is missing or wrong",
        403: "The request comes from a web page",
        408: "The body has not arrived in time",
        413: "The body is too long",
        422: "The body is not a job, or the reference fails by itself",
        500: "The evaluator has failed",
        503: "The queue is full. Try again",
    }.items()
}


def make_app(evaluator: Evaluator, threads: Executor, queue: int) -> FastAPI:
    """`threads` has one for each place in the queue."""
    summary = (
        "Judges a candidate kernel against a PyTorch reference. Every path follows the secret in the server's URL."
    )
    app = FastAPI(
        title="kte serve",
        version=__version__,
        description=summary,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    jobs: set[asyncio.Future[Any]] = set()

    @app.post("/", response_model=Answer, responses=_REFUSALS)
    async def evaluate(job: Job) -> Any:
        """Judge one candidate. One that is wrong, crashes or hangs is a result too."""
        if len(jobs) >= queue:
            return refusal(503, f"The server is busy with {queue} jobs. Try again.", **{"Retry-After": "5"})
        sources = Source(job.ref_code), Source(job.custom_code)
        jobs.add(future := asyncio.wrap_future(threads.submit(evaluator.evaluate, *sources, job.num_trials)))
        future.add_done_callback(jobs.discard)
        try:
            return answer_for(await future)
        except KteError as error:
            return refusal(422 if isinstance(error, InputError) else 500, str(error))
        except asyncio.CancelledError:
            return refusal(503, "The server is shutting down.")

    @app.get("/health")
    async def health() -> Health:
        """Say what the server measures on, and how busy it is."""
        counters = bool(evaluator.options.counters)
        return Health(status="ok", device=evaluator.device_name, jobs=len(jobs), queue=queue, counters=counters)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        """FastAPI's own page loads scripts from another site, which would then see the secret in the URL."""
        template = jinja2.Template((resources.files(__package__) / "docs.html.j2").read_text("utf-8"), autoescape=True)
        policy = {
            "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
            "Referrer-Policy": "no-referrer",
        }
        return HTMLResponse(template.render(api=app.openapi()), headers=policy)

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> JSONResponse:
        causes = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return refusal(422, f"Post a JSON object with ref_code, custom_code and num_trials. {causes}")

    return app

"""The baseline for appends: Starlette and uvicorn, a write and an fsync, and nothing else."""

import os
import sys

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router


def main() -> None:
    descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    async def append_body(request: Request) -> JSONResponse:
        os.write(descriptor, await request.body())
        os.fsync(descriptor)
        return JSONResponse({"version": 0})

    router = Router([Route("/{log}", append_body, methods=["POST"])])
    uvicorn.run(router, port=int(sys.argv[2]), http="h11", loop="asyncio", log_level="error")


if __name__ == "__main__":
    main()

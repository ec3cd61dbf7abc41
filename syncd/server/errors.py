"""Maps errors to HTTP responses."""

from starlette.responses import JSONResponse, Response

from syncd.errors import SyncdError, TryLater
from syncd.log_store.errors import (
    DiskFullError,
    DuplicatePatchIdError,
    LogNotFoundError,
    VersionCompactedError,
)

_STATUS_BY_ERROR_TYPE: dict[type[SyncdError], int] = {
    DuplicatePatchIdError: 400,
    LogNotFoundError: 404,
    VersionCompactedError: 410,
    DiskFullError: 507,
    TryLater: 503,
}


class RequestError(Exception):
    """A request is refused with an HTTP status."""

    def __init__(self, status: int, code: str, message: str, **fields: object) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.body = {"error": code, "message": message, **fields}


def convert_error(error: RequestError | SyncdError) -> RequestError:
    """Return the refusal for `error`. It omits the location, which is a path on the server."""
    if isinstance(error, RequestError):
        return error
    statuses = (status for kind, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, kind))
    return RequestError(next(statuses, 500), error.code, error.what)


def build_error_response(error: RequestError) -> Response:
    """Return the JSON response. Delta's Java client requires a media type with no charset."""
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
    body = error.body | {"message": str(error).encode(errors="backslashreplace").decode()}
    return JSONResponse(body, error.status, headers)

"""The operations of `POST /$/rpc`."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from syncd.errors import truncate_text
from syncd.server.access import Permission
from syncd.server.catalog import Catalog
from syncd.server.errors import RequestError
from syncd.server.served_log import ServedLog, run_in_thread
from syncd.sources.delta.protocol import parse_uuid

JsonObject = dict[str, Any]
Operation = Callable[[Catalog, JsonObject], Awaitable[JsonObject]]


def get_operation(name: str) -> tuple[Permission, Operation]:
    """Return the permission that the operation `name` needs, and its implementation."""
    if name not in _OPERATIONS:
        raise RequestError(400, "rpc-invalid", f"unknown operation {truncate_text(name)!r}")
    return _OPERATIONS[name]


def get_string(fields: object, key: str) -> str:
    """Return the string `fields[key]`, or raise 400."""
    value = fields.get(key) if isinstance(fields, dict) else None
    if not (isinstance(value, str) and value.isprintable()):
        raise RequestError(400, "rpc-invalid", f"the field {key!r} must be a printable string")
    return value


def build_ping_response() -> JsonObject:
    """Return the current time, as Delta does."""
    return {"value": datetime.now(UTC).isoformat(timespec="milliseconds")}


async def _ping(catalog: Catalog, argument: JsonObject) -> JsonObject:
    return build_ping_response()


async def _list_ids(catalog: Catalog, argument: JsonObject) -> JsonObject:
    logs = await run_in_thread(catalog.scan_directory)
    return {"array": [served.log.metadata.id for served in logs]}


async def _list_descriptions(catalog: Catalog, argument: JsonObject) -> JsonObject:
    return {
        "array": [
            served.describe_data_source() for served in await run_in_thread(catalog.scan_directory)
        ]
    }


async def _list_log_info(catalog: Catalog, argument: JsonObject) -> JsonObject:
    logs = await run_in_thread(catalog.scan_directory)
    return {"array": [served.describe_versions(await served.get_head()) for served in logs]}


async def _describe_datasource(catalog: Catalog, argument: JsonObject) -> JsonObject:
    if key := next((key for key in ("datasource", "name") if key in argument), None):
        served = await catalog.find_log(get_string(argument, key))
        return served.describe_data_source() if served else {}
    uri = get_string(argument, "uri")
    descriptions = (await _list_descriptions(catalog, argument))["array"]
    return next((description for description in descriptions if description["uri"] == uri), {})


async def _describe_log(catalog: Catalog, argument: JsonObject) -> JsonObject:
    served = await _get_log(catalog, argument)
    return served.describe_versions(await served.get_head())


async def _create_log(catalog: Catalog, argument: JsonObject) -> JsonObject:
    uri = None if argument.get("uri") is None else get_string(argument, "uri")
    served = await run_in_thread(catalog.create_log, get_string(argument, "name"), uri)
    return {"id": served.log.metadata.id}


async def _remove_log(catalog: Catalog, argument: JsonObject) -> JsonObject:
    if served := await catalog.find_log(get_string(argument, "datasource")):
        await run_in_thread(catalog.remove_log, served)
    return {}


async def _copy_log(catalog: Catalog, argument: JsonObject) -> JsonObject:
    original = await _get_source_log(catalog, argument)
    served = await run_in_thread(catalog.copy_log, original, get_string(argument, "dst"))
    return {"id": served.log.metadata.id}


async def _rename_log(catalog: Catalog, argument: JsonObject) -> JsonObject:
    original = await _get_source_log(catalog, argument)
    served = await run_in_thread(catalog.rename_log, original, get_string(argument, "dst"))
    return {"id": served.log.metadata.id}


async def _acquire_lock(catalog: Catalog, argument: JsonObject) -> JsonObject:
    return {"lock-ref": (await _get_log(catalog, argument)).lock.acquire()}


async def _read_lock(catalog: Catalog, argument: JsonObject) -> JsonObject:
    lock = (await _get_log(catalog, argument)).lock
    holder = lock.get_holder()
    return {"lock-ref": holder, "lock-ticks": lock.tick_count} if holder else {}


async def _refresh_locks(catalog: Catalog, argument: JsonObject) -> JsonObject:
    if not isinstance(entries := argument.get("array"), list):
        raise RequestError(400, "rpc-invalid", "the field 'array' must be an array")
    failed_entries = []
    for entry in entries:
        key = get_string(entry, "datasource")
        served = await catalog.find_log(key)
        if not (served and served.lock.extend_lease(_get_lock_reference(entry))):
            failed_entries.append({"datasource": key, "lock-ref": get_string(entry, "lock-ref")})
    return {"array": failed_entries}


async def _grab_lock(catalog: Catalog, argument: JsonObject) -> JsonObject:
    lock = (await _get_log(catalog, argument)).lock
    return {"lock-ref": lock.acquire() if lock.release(_get_lock_reference(argument)) else None}


async def _release_lock(catalog: Catalog, argument: JsonObject) -> JsonObject:
    if served := await catalog.find_log(get_string(argument, "datasource")):
        served.lock.release(_get_lock_reference(argument))
    return {}


async def _get_log(catalog: Catalog, argument: JsonObject) -> ServedLog:
    return await catalog.get_log(get_string(argument, "datasource"))


async def _get_source_log(catalog: Catalog, argument: JsonObject) -> ServedLog:
    name = get_string(argument, "src")
    if served := await catalog.find_log(name):
        return served
    raise RequestError(400, "log-not-found", f"there is no log {truncate_text(name)!r}")


def _get_lock_reference(argument: JsonObject) -> str:
    return parse_uuid(get_string(argument, "lock-ref")) or ""


_OPERATIONS: dict[str, tuple[Permission, Operation]] = {
    "ping": (Permission.READ, _ping),
    "list_datasource": (Permission.READ, _list_ids),
    "list_descriptions": (Permission.READ, _list_descriptions),
    "list_log_info": (Permission.READ, _list_log_info),
    "describe_datasource": (Permission.READ, _describe_datasource),
    "describe_log": (Permission.READ, _describe_log),
    "create_datasource": (Permission.WRITE, _create_log),
    "remove_datasource": (Permission.WRITE, _remove_log),
    "copy_datasource": (Permission.WRITE, _copy_log),
    "rename_datasource": (Permission.WRITE, _rename_log),
    "lock": (Permission.WRITE, _acquire_lock),
    "lock-read": (Permission.WRITE, _read_lock),
    "lock-refresh": (Permission.WRITE, _refresh_locks),
    "lock-grab": (Permission.WRITE, _grab_lock),
    "unlock": (Permission.WRITE, _release_lock),
}

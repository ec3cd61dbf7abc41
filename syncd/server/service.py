"""`LogServer`: runs the application under uvicorn, in a thread of its own."""

import asyncio
import errno
import ipaddress
import logging
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

import uvicorn

from syncd import event_log
from syncd.errors import ConfigError
from syncd.filesystem.atomic_write import make_directory
from syncd.log_store.detection import is_log_directory
from syncd.log_store.errors import translate_storage_errors
from syncd.server.app import LogApplication
from syncd.server.catalog import Catalog
from syncd.server.options import ServerOptions

_THREAD_COUNT = 32
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_TIMEOUT_SECONDS = 10


class _Uvicorn(uvicorn.Server):
    catalog: Catalog

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        executor = ThreadPoolExecutor(_THREAD_COUNT, "syncd-server")
        asyncio.get_running_loop().set_default_executor(executor)
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for served in self.catalog.logs.values():
            served.notify_waiters()  # Otherwise each long poll would delay the shutdown.
        await super().shutdown(sockets)


class LogServer:
    """Serves `options.directory` from its construction until `close`."""

    def __init__(self, options: ServerOptions) -> None:
        self.options = options
        with ExitStack() as stack:
            listener = stack.enter_context(_bind_socket(options))
            catalog = _open_catalog(options.directory)
            stack.callback(catalog.close)
            application = LogApplication(catalog, options)
            self._server = _Uvicorn(_build_config(application, options))
            self._server.catalog = catalog
            host, port = listener.getsockname()[:2]
            host = f"[{host}]" if ":" in host else host
            self.url = f"{'https' if options.cert_file else 'http'}://{host}:{port}"
            if options.retention:
                from syncd.server.retention import schedule_retention

                scheduler = schedule_retention(catalog, options.retention, application.metrics)
                stack.callback(scheduler.shutdown)
            listener.listen(self._server.config.backlog)
            self._thread = threading.Thread(
                target=self._server.run, args=([listener],), name="syncd-server", daemon=True
            )
            self._thread.start()
            self._resources = stack.pop_all()
        event_log.info("server_started", url=self.url, logs=len(catalog.logs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_running(self) -> bool:
        """Whether the server's thread is alive."""
        return self._thread.is_alive()

    def close(self) -> None:
        """Finish the requests in progress, and release the address."""
        self._server.should_exit = True
        self._thread.join()
        self._resources.close()
        event_log.info("server_stopped", url=self.url)


def check_address(options: ServerOptions) -> str:
    """Raise `ConfigError` if the address is unsafe or not this machine's; else describe it."""
    with _bind_socket(options, allow_in_use=True) as listener:
        note = "" if listener.getsockname()[1] else ", which is in use, as by a running server"
    return f"{options.host}:{options.port}{note}"


def check_tls_files(options: ServerOptions) -> None:
    """Raise `ConfigError` if the certificate or its key cannot be loaded."""
    if not options.cert_file:
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        raise _build_tls_error(error, options) from None


def check_directory(directory: str) -> None:
    """Raise `ConfigError` if `directory` is a log, and not a directory of logs."""
    if is_log_directory(directory):
        raise ConfigError(
            "the directory to serve is itself a log",
            code="serve-directory-is-log",
            where=directory,
            hint="Serve its parent. Each subdirectory is served as a log under its name.",
        )


def _bind_socket(options: ServerOptions, allow_in_use: bool = False) -> socket.socket:
    with ExitStack() as stack:
        try:
            addresses = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)
            family, kind, protocol, _, address = min(addresses)  # IPv4 before IPv6.
            options.check_security(ipaddress.ip_address(address[0]).is_loopback)
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            if not (allow_in_use and getattr(error, "errno", None) == errno.EADDRINUSE):
                raise ConfigError(
                    f"cannot listen on {options.host}:{options.port}: {error}",
                    code="serve-listen-failed",
                    hint="Specify an unused port, or HOST:PORT with a local address.",
                ) from None
        stack.pop_all()
    return listener


def _open_catalog(directory: str) -> Catalog:
    catalog = Catalog(directory)
    check_directory(directory)
    with translate_storage_errors(directory):
        make_directory(catalog.directory)
    catalog.scan_directory()
    return catalog


def _build_config(application: LogApplication, options: ServerOptions) -> uvicorn.Config:
    config = uvicorn.Config(
        application,
        # httptools drops the body of a request with `Upgrade: h2c`, which Java clients send.
        http="h11",
        loop="asyncio",
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        ssl_certfile=options.cert_file,
        ssl_keyfile=options.key_file,
    )
    try:
        config.load()
    except OSError as error:
        raise _build_tls_error(error, options) from None
    return config


def _build_tls_error(error: OSError, options: ServerOptions) -> ConfigError:
    return ConfigError(
        f"cannot load the TLS files: {error}",
        code="serve-tls-invalid",
        where=", ".join(filter(None, (options.cert_file, options.key_file))),
        hint="They must be readable PEM files, and the key not encrypted.",
    )

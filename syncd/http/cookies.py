"""Returns a server's cookies to it, since a load balancer may route requests by them."""

import urllib.request
from email.message import Message
from http.cookiejar import CookieJar
from io import BytesIO
from typing import Any
from urllib.response import addinfourl

from syncd.http.messages import Headers, Request
from syncd.http.urls import Url


class CookieStore:
    """A thread-safe cookie jar for syncd's requests and responses."""

    def __init__(self) -> None:
        self._jar = CookieJar()

    def store_cookies(self, url: Url, headers: Headers) -> None:
        """Store the cookies that the response from `url` sets in `headers`."""
        message = Message()
        for value in filter(str.isascii, headers.get_all("Set-Cookie")):
            message["Set-Cookie"] = " ".join(value.split())
        response: Any = addinfourl(BytesIO(), message, str(url))
        with response:
            self._jar.extract_cookies(response, urllib.request.Request(str(url)))

    def add_header(self, request: Request) -> None:
        """Add the Cookie header to `request`, unless it has one."""
        jar_request = urllib.request.Request(str(request.url))
        self._jar.add_cookie_header(jar_request)
        if cookies := jar_request.get_header("Cookie"):
            request.headers.setdefault("Cookie", cookies)

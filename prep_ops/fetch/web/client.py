"""One HTTP request to a stranger's host, within a deadline and a byte cap."""

import asyncio
import os
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from prep_ops.errors import Drop, StoreError, if_too_large, is_our_shortage
from prep_ops.fetch.tls import tls_context
from prep_ops.fetch.urls import normalise_url, require_http_proxy, user_agent
from prep_ops.fetch.web.addresses import Dns, PinnedResolver, is_public
from prep_ops.fetch.web.replies import transport_failure
from prep_ops.spec.sections import Download

# A longer body waits on disk, which bounds the bytes in flight at this much for each connection.
_BODY_IN_MEMORY = 2**20
# Reading a short error page to its end lets the connection be used again.
_DRAINED_BYTES = 2**14
_NETWORK_ERRORS = (aiohttp.ClientError, ssl.SSLError, ConnectionError)


class Reply(NamedTuple):
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes


def _without_dot_segments(path: str) -> str:
    """As browsers send it. Many servers answer 404 to a path with `..` in it."""
    kept: list[str] = []
    for segment in (segments := path.split("/")[1:]):
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join(kept + [""] * (segments[-1] in (".", "..")))


def parse_url(text: str) -> URL:
    try:
        if normalised := normalise_url(text):
            url = URL(normalised, encoded=True)  # Requoting could break a signature.
            host = URL(f"{url.scheme}://{url.raw_authority}")
            if host.raw_host and host.port:
                path, mark, query = url.raw_path_qs.partition("?")
                path = _without_dot_segments(path) if "/." in path else path
                return URL(str(host).rstrip("/") + path + mark + query, encoded=True)
    except ValueError:
        pass
    raise Drop("http_error", f"not an http or https URL: {text}")


class Client:
    """Kept connections for one host's URLs. Closing it closes them, so idle sockets do not pile up."""

    def __init__(self, settings: Download, dns: Dns, proxies: dict[str, str], spool: Path) -> None:
        self._settings = settings
        self._dns = dns
        self._proxies = proxies
        self._spool = spool
        self._resolver = PinnedResolver(dns)
        self._approved: list[str] = []
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, resolver=self._resolver, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**18,
            max_field_size=2**16,
            headers={
                "User-Agent": user_agent(settings.contact),
                "Accept": "image/jpeg,image/png,image/*;q=0.8,*/*;q=0.5",
                "Accept-Encoding": "identity",
            },
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, url: URL, headers: dict[str, str], seconds: float, cap: int, cut_at_cap: bool = False) -> Reply:
        """Redirects are not followed. Only a 200's body is kept."""
        overdue = Drop("dns", f"{url.host}: no answer in time")
        try:
            async with asyncio.timeout(seconds):
                proxy = self._proxy_for(url)
                await self._check_address(url.raw_host or "", proxied=bool(proxy))
                overdue = Drop("timeout", f"not finished in {self._settings.timeout:g} s")
                tls = tls_context(os.environ.get("SSL_CERT_FILE")) if url.scheme == "https" else True
                async with self._session.get(
                    url, headers=headers, allow_redirects=False, proxy=proxy, ssl=tls
                ) as reply:
                    return Reply(reply.status, reply.headers, await self._body(reply, cap, cut_at_cap))
        except TimeoutError:
            raise overdue from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, MemoryError, ValueError) as error:
            if is_our_shortage(error):
                raise StoreError(
                    f"this machine ran short while downloading ({getattr(error, 'strerror', 'no memory')}); "
                    "raise `ulimit -n`, or lower `download.connections`"
                ) from None
            if isinstance(error, OSError) and not isinstance(error, _NETWORK_ERRORS):
                raise  # Our own disk, where long bodies wait.
            raise transport_failure(error) from None

    def _proxy_for(self, url: URL) -> str | None:
        if not (proxy := self._proxies.get(url.scheme) or self._proxies.get("all")):
            return None
        from requests.utils import should_bypass_proxies  # So `no_proxy` means the same for lists and for images.

        if should_bypass_proxies(str(url), self._proxies.get("no")):
            return None
        require_http_proxy(proxy)
        return proxy if "://" in proxy else f"http://{proxy}"

    async def _check_address(self, host: str, proxied: bool) -> None:
        if proxied and self._settings.allow_private_hosts:
            return
        try:
            addresses = await self._dns.addresses(host)
        except Drop:
            if proxied:  # Often only the proxy can look up outside names.
                return
            raise
        if not self._settings.allow_private_hosts and addresses is not self._approved:
            if refused := [address for address in addresses if not is_public(address)]:
                raise Drop("private_host", f"{host} is {refused[0]}; set download.allow_private_hosts to fetch it")
            self._approved = addresses
        self._resolver.pin(host, addresses)

    async def _body(self, reply: aiohttp.ClientResponse, cap: int, cut_at_cap: bool) -> bytes:
        if reply.status != 200:
            if reply.content_length and reply.content_length <= _DRAINED_BYTES:
                await reply.content.read(_DRAINED_BYTES)
            return b""
        if not cut_at_cap and (drop := if_too_large(reply.content_length or 0, cap)):
            raise drop
        if 0 < (reply.content_length or 0) <= min(cap, _BODY_IN_MEMORY) and "Content-Encoding" not in reply.headers:
            return await reply.content.read()
        with tempfile.SpooledTemporaryFile(_BODY_IN_MEMORY, dir=str(self._spool)) as body:
            while body.tell() <= cap and (chunk := await reply.content.readany()):
                body.write(chunk)
            if body.tell() > cap and not cut_at_cap:
                raise Drop("too_large", f"over the cap of {cap:,} bytes")
            size = min(body.tell(), cap)
            body.seek(0)
            return body.read(size)

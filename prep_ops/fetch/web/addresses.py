"""Looking up hosts, and refusing those that are not on the public internet."""

import asyncio
import ipaddress
import socket

from aiohttp.abc import AbstractResolver, ResolveResult
from cachetools import TTLCache

from prep_ops.concurrency import in_background
from prep_ops.errors import Drop, is_our_shortage, require_a_spare_file

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")
_ANSWER_SECONDS = 600
_ANSWERS_KEPT = 50_000
_LOOK_UPS_AT_ONCE = 64


def is_public(address: str) -> bool:
    """False for loopback, private, link-local, shared, multicast and reserved addresses, also inside IPv6."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.ipv4_mapped or ip in _NAT64 or ip in _IPV4_COMPATIBLE:
            return is_public(str(ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)))
        if ip.sixtofour:
            return is_public(str(ip.sixtofour))
        if ip.is_site_local:
            return False
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


class Dns:
    """Caches answers, and shares one look-up among all who wait for it. Failures are not cached."""

    def __init__(self) -> None:
        self._answers: TTLCache[str, asyncio.Future[list[str]]] = TTLCache(_ANSWERS_KEPT, _ANSWER_SECONDS)
        self._turns = asyncio.Semaphore(_LOOK_UPS_AT_ONCE)

    async def addresses(self, host: str) -> list[str]:
        answer = self._answers.get(host)
        if answer is None or (answer.done() and answer.exception()):
            answer = self._answers[host] = asyncio.create_task(self._ask(host))
        return answer.result() if answer.done() else await asyncio.shield(answer)

    async def _ask(self, host: str) -> list[str]:
        async with self._turns:  # Not in an executor, whose threads a slow name server would hold up at exit.
            return await asyncio.wrap_future(in_background(lambda: _look_up(host)))


def _look_up(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        if is_our_shortage(error):
            raise
        if getattr(error, "errno", None) == socket.EAI_MEMORY:
            raise MemoryError from None
        require_a_spare_file()  # The resolver can report its own lack of one as an unknown name.
        raise Drop("dns", f"{host}: {error}") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class PinnedResolver(AbstractResolver):
    """Gives the connector the very addresses that were checked, so that a second look-up cannot differ."""

    def __init__(self, dns: Dns) -> None:
        self._dns = dns
        self._pinned: dict[str, list[str]] = {}

    def pin(self, host: str, addresses: list[str]) -> None:
        self._pinned[host.rstrip(".")] = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        # Only a proxy is not pinned, and the user chose it.
        addresses = self._pinned.get(host.rstrip(".")) or await self._dns.addresses(host)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in addresses
        ]

    async def close(self) -> None:
        self._pinned.clear()

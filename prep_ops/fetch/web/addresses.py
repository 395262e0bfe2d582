"""Looking up hosts, and refusing those that are not on the public internet."""

import asyncio
import ipaddress
import socket
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from aiohttp.abc import AbstractResolver, ResolveResult

from prep_ops.errors import Drop

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")
_ANSWER_SECONDS = 600
_ANSWERS_KEPT = 50_000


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
        self._answers: OrderedDict[str, tuple[float, asyncio.Future[list[str]]]] = OrderedDict()
        self._threads = ThreadPoolExecutor(64)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def addresses(self, host: str) -> list[str]:
        expires, answer = self._answers.get(host, (0.0, None))
        if answer is None or expires < time.monotonic() or (answer.done() and answer.exception()):
            answer = asyncio.get_running_loop().run_in_executor(self._threads, _look_up, host)
            self._answers[host] = time.monotonic() + _ANSWER_SECONDS, answer
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.popitem(last=False)
        return answer.result() if answer.done() else await asyncio.shield(answer)


def _look_up(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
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

"""The least that a downloader could do, as the floor for ours: `LIST FOLDER SIDE QUALITY`.

One process for each core fetches with asyncio, takes one SHA-256, decodes at a reduced scale, resizes, encodes and
appends to a file. It retries nothing, reads no robots.txt, keeps no ledger and syncs nothing.
"""

import asyncio
import hashlib
import io
import ssl
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

import aiohttp
import numpy as np
import simplejpeg
import uvloop
from PIL import Image

from prep_ops.concurrency import usable_cores
from prep_ops.imaging.resample import resample_box
from prep_ops.startup import prepare_own_process

_CONNECTIONS = 64  # Of each process.


def _shrunk(data: bytes, side: int, quality: int) -> bytes:
    if simplejpeg.is_jpeg(data):
        pixels = simplejpeg.decode_jpeg(data, "RGBX", min_width=side, min_height=side, strict=False)
    else:
        pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGBX"))
    height, width, _ = pixels.shape
    if (scale := side / min(width, height)) < 1:
        pixels = resample_box(pixels, (0, 0, width, height), (round(width * scale), round(height * scale)), "lanczos")
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGBX", "420"))


async def _fetch_all(urls: list[str], out: IO[bytes], side: int, quality: int) -> int:
    left = iter(urls)

    async def work() -> int:
        count = 0
        for url in left:
            async with session.get(url, raise_for_status=True) as reply:
                data = await reply.read()
            out.write(hashlib.sha256(data).digest() + _shrunk(data, side, quality))
            count += 1
        return count

    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context())
    async with aiohttp.ClientSession(connector=connector, read_bufsize=2**18) as session:
        return sum(await asyncio.gather(*(work() for _ in range(_CONNECTIONS))))


def _share(listed: Path, folder: Path, side: int, quality: int, number: int) -> int:
    urls = [line.partition("\t")[0] for line in listed.read_text().splitlines()[1:]]
    with (folder / f"{number}.pack").open("wb") as out:
        # Neighbours go to different processes, and so does each host, whose connections are then used again.
        return uvloop.run(_fetch_all(urls[number :: usable_cores()], out, side, quality))


if __name__ == "__main__":
    (folder := Path(sys.argv[2])).mkdir()
    with ProcessPoolExecutor(cores := usable_cores(), initializer=prepare_own_process) as pool:
        print(sum(pool.map(partial(_share, Path(sys.argv[1]), folder, *map(int, sys.argv[3:])), range(cores))))

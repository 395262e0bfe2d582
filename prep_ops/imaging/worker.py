"""An image worker: takes batches of jobs on a socket, and exits when its parent goes away."""

import hashlib
import os
import signal
import socket
import sys
import threading
import warnings

from PIL import Image

from prep_ops.errors import REPAIR_ADVICE, CheckError, StoreError, is_our_shortage
from prep_ops.imaging.channel import Channel
from prep_ops.imaging.pipeline import process, process_shrunk, with_views
from prep_ops.imaging.settings import MEMORY_ADVICE, Job, Picture, Recipe
from prep_ops.startup import prepare_own_process


def _is_whole(data: bytes, job: Job) -> bool:
    if job.xxh3 is not None:
        import xxhash

        return xxhash.xxh3_128_intdigest(data) == job.xxh3
    return not job.sha256 or hashlib.sha256(data).digest() == job.sha256


def _run(job: Job, recipe: Recipe) -> list[Picture]:
    try:
        with open(job.path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), job.length, job.offset)
    except OSError as error:
        if job.sha256 or is_our_shortage(error):  # With a hash, it is our own pack.
            raise
        return [Picture(reason="missing_file", detail=error.strerror)] * len(job.crops)
    if not _is_whole(data, job):
        raise CheckError(f"{job.path} is damaged: the bytes of {job.name} do not match their SHA-256; {REPAIR_ADVICE}")
    try:
        if job.true_size:
            Image.MAX_IMAGE_PIXELS = None
            return [process_shrunk(data, job.true_size, recipe)] * len(job.crops)
        Image.MAX_IMAGE_PIXELS = recipe.decode.max_pixels
        pictures = process(data, job.crops, recipe)
    except MemoryError:
        raise StoreError(f"an image worker ran out of memory on {job.name!r}; {MEMORY_ADVICE}") from None
    if not recipe.digests:
        return pictures
    md5, sha1 = (hashlib.new(name, data, usedforsecurity=False).digest() for name in ("md5", "sha1"))
    return [picture._replace(md5=md5, sha1=sha1) for picture in pictures]


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # The parent never writes; this returns when its end closes.
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    prepare_own_process()
    warnings.simplefilter("ignore")  # Pillow warns of every odd tag in every stranger's file.
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    try:
        while True:
            jobs, recipe = channel.receive()
            try:
                channel.send(with_views([_run(job, recipe) for job in jobs]))
            except (CheckError, StoreError, OSError) as error:
                channel.send(error)
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main()

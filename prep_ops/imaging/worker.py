"""An image worker: takes batches of jobs on a socket, and exits when its parent goes away."""

import warnings

from PIL import Image

from prep_ops.checksums import has_checksum
from prep_ops.errors import REPAIR_ADVICE, CheckError, StoreError, is_our_shortage
from prep_ops.imaging.channel import channel_to_the_parent
from prep_ops.imaging.pipeline import finish, process
from prep_ops.imaging.settings import MEMORY_ADVICE, Job, Recipe, Value
from prep_ops.spans import read_span


def run_job(job: Job, recipe: Recipe) -> list[list[Value]]:
    try:
        data = read_span(job.path, job.offset, job.length)
    except OSError as error:
        if job.checksum or is_our_shortage(error):  # With a checksum, it is our own pack.
            raise
        return recipe.failed(len(job.crops), Value(reason="missing_file", detail=error.strerror))
    if job.checksum and not has_checksum(data, job.checksum):
        raise CheckError(f"{job.path} is damaged: the bytes of {job.name} do not match their checksum; {REPAIR_ADVICE}")
    try:
        return process(data, job.crops, recipe, job.true_size)
    except MemoryError:
        raise StoreError(f"an image worker ran out of memory on {job.name!r}; {MEMORY_ADVICE}") from None


def main() -> None:
    channel = channel_to_the_parent()
    warnings.simplefilter("ignore")  # Pillow warns of every odd tag in every stranger's file.
    try:
        while True:
            jobs, recipe = channel.receive()
            try:
                Image.MAX_IMAGE_PIXELS = None if any(job.true_size for job in jobs) else recipe.decode.max_pixels
                results = [run_job(job, recipe) for job in jobs]
                finish([values for crops in results for values in crops], recipe)
                channel.send(results)
            except (CheckError, StoreError, OSError) as error:
                channel.send(error)
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main()

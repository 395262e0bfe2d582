"""Reading many small pieces of one stored file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from prep_ops.concurrency import thread_map
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository

_BYTES_FOR_THE_PRICE_OF_A_REQUEST = 500_000


def read_spans(corpus: Repository, blob: Blob, spans: Sequence[tuple[int, int]], scratch: Path) -> Iterator[bytes]:
    """The bytes at each offset and length, unchecked. From S3, by range where that is cheaper than the whole file."""
    if corpus.is_remote and sum(length + _BYTES_FOR_THE_PRICE_OF_A_REQUEST for _, length in spans) < blob.size:
        yield from thread_map(lambda span: corpus.store.read_range(corpus.key(blob.path), *span), spans)
        return
    path = corpus.pack(blob, scratch)
    with path.open("rb", buffering=0) as file:
        if corpus.is_remote:  # Only a link, which would keep the cache from ever freeing it.
            path.unlink()
        for offset, length in spans:
            file.seek(offset)
            yield file.read(length)

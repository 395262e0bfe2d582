"""What every store must do. The folder, moto and SeaweedFS tests all inherit these."""

import random
from concurrent.futures import ThreadPoolExecutor

from xxhash import xxh3_128_hexdigest

from prep_ops.store.base import file_sha256


class StoreContract:
    def test_writes_are_conditional(self, store):
        assert store.read("a/b.json") is None
        assert not store.write("a/b.json", b"0", if_version='"nothing"')
        assert store.write("a/b.json", b"1", if_version=None)
        assert not store.write("a/b.json", b"2", if_version=None)
        _, version = store.read("a/b.json")
        assert store.write("a/b.json", b"3", if_version=version)
        assert not store.write("a/b.json", b"4", if_version=version)
        assert store.read("a/b.json")[0] == b"3"

    def test_of_racing_writers_one_wins(self, store):
        with ThreadPoolExecutor(6) as threads:
            won = list(
                threads.map(lambda number: store.write("a/race.json", b"%d" % number, if_version=None), range(6))
            )

        assert won.count(True) == 1
        assert store.read("a/race.json")[0] == b"%d" % won.index(True)

    def test_a_large_file_goes_once_and_is_known_by_its_hash(self, store, tmp_path):
        data = random.Random(0).randbytes(20 * 2**20)
        first, second = tmp_path / "first", tmp_path / "second"
        first.write_bytes(data)
        second.write_bytes(data[:-1] + b"!")

        assert [store.upload("a/big", path, file_sha256(path)) for path in (first, first, second)] == [
            True,
            False,
            True,
        ]
        store.download("a/big", tmp_path / "back")
        assert file_sha256(tmp_path / "back") == file_sha256(second)
        for checksum in (file_sha256, lambda path: xxh3_128_hexdigest(path.read_bytes())):
            assert [store.holds("a/big", checksum(path)) for path in (first, second)] == [False, True]
        assert store.read_range("a/big", 17 * 2**20, 5) == data[17 * 2**20 :][:5]

    def test_listing_is_paged_and_stays_in_its_folder(self, store):
        keys = [f"a/many/{number:04}" for number in range(1010)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda key: store.write(key, b"x", if_version=None), [*keys, "a/many-more/x", "b/x"]))
        store.delete([keys.pop(), "a/never"])

        assert sorted(entry.key for entry in store.entries("a/many")) == keys
        assert [name for name in store.folders() if not name.startswith(".")] == ["a", "b"]

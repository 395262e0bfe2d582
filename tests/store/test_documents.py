import pytest

from prep_ops.store.documents import Blob


def test_a_copy_changes_only_fields_that_exist():
    blob = Blob(path="packs/a.pack", size=1, checksum="00")
    assert blob.but(size=2) == Blob(path="packs/a.pack", size=2, checksum="00")
    with pytest.raises(TypeError, match="Blob has no field length"):
        blob.but(length=2)

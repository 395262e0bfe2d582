import pyarrow as pa

from prep_ops.corpus.blanking import blanked_rows


def test_the_other_rows_of_a_slice_stay_as_they_are():
    rows = pa.table({"fate": ["kept"] * 4, "split": ["aaaa", "bbbb", "cccc", "dddd"]})[2:]

    assert blanked_rows(rows, pa.array([False, True])).to_pylist() == [
        {"fate": "kept", "split": "cccc"},
        {"fate": "taken_down", "split": None},
    ]

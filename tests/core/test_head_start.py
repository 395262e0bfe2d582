import hashlib

from demo.local_airflow import wait_for
from prep_ops.imaging.pool import ImagePool
from prep_ops.imaging.settings import DecodeSettings, Job, Recipe, ResizeSettings
from prep_ops.steps.head_start import HeadStart
from tests.support.pictures import jpeg

RECIPE = Recipe(DecodeSettings(), ResizeSettings((8,)), convert=True)


def test_early_results_are_reused_in_the_order_asked_for_and_only_where_they_fit(tmp_path):
    images = [jpeg(number) for number in range(600)] + [jpeg(0)[:200]]
    (pack := tmp_path / "pack").write_bytes(b"".join(images))
    jobs, offset = [], 0
    for data in images:
        jobs.append(Job("image", str(pack), offset, len(data), hashlib.sha256(data).digest()))
        offset += len(data)
    asked = [*jobs, jobs[-2]._replace(crops=((0, 0, 5, 5),))]
    other = RECIPE._replace(resize=ResizeSettings((4,)))

    with ImagePool(1) as pool:
        expected = list(pool.map(asked, RECIPE))
        ahead = HeadStart(pool, RECIPE, tmp_path)
        for job in reversed(jobs):
            ahead.offer(job)
        wait_for("the first results", lambda: (tmp_path / "results").stat().st_size, 30, 0.01)

        assert list(ahead.map(asked, RECIPE)) == expected
        assert list(ahead.map(asked, other)) == list(pool.map(asked, other)) != expected
        pack.unlink()
        assert list(ahead.map(jobs[-2:], RECIPE)) == expected[-3:-1]

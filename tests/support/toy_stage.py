"""A stage for `test_stages.py` to add to a copy of the package: it notes the last bytes of each image."""

from prep_ops.steps.stage import Stage
from prep_ops.store.scratch import scratch_folder


class EndingsStage(Stage):
    name = "endings"
    inputs = ("pack",)

    def make(self, work):
        from prep_ops.steps.convert.digests import stored_images

        with scratch_folder() as scratch:
            images = stored_images(work.corpus, work.results["pack"].files, scratch)
            (scratch / "endings.txt").write_text("".join(f"{data[-24:].hex()}\n" for _, data in images))
            return work.commit({"endings": work.corpus.put("tables", scratch / "endings.txt")})

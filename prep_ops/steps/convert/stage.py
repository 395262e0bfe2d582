"""The stage that decodes a part's pictures."""

from typing import TYPE_CHECKING, Any

from prep_ops.releases.model import BuildInputs
from prep_ops.steps.records import ConvertRecord
from prep_ops.steps.stage import Results, Stage, Work
from prep_ops.store.documents import Record, digest

if TYPE_CHECKING:
    from prep_ops.steps.session import Session

_OF_FORMAT_1 = ("to_srgb", "max_pixels", "max_side", "reencode")


class ConvertStage(Stage):
    name = "convert"
    inputs = ("pack",)
    record = ConvertRecord

    def settings(self, build: BuildInputs) -> dict[str, Any]:
        decoding = build.outputs.decoding
        settings = {key: value for key, value in decoding._asdict().items() if decoding.shrinks or key in _OF_FORMAT_1}
        # Format 1 let `max_side` blur the resized pictures. Only the corpora that set it are decoded again.
        return settings | ({"max_side_is_for": "stored bytes"} if decoding.max_side else {})

    def key(self, build: BuildInputs, part: str, results: Results) -> str:
        return digest(self.revision, part, results["pack"].files["ledger"].sha256, self.settings(build))

    def prepare(self, session: "Session") -> None:
        session.pool.warm_up()

    def make(self, work: Work) -> Record:
        from prep_ops.steps.convert.conversion import convert_part

        return convert_part(work)

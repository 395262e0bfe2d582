"""The `signals` and `edits` sections: one model for each kind of function."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from prep_ops.errors import InputError
from prep_ops.spec.base import Call, Count, Location, Section, Share
from prep_ops.spec.kinds import SIGNALS, installed_kinds
from prep_ops.spec.names import written_parameters
from prep_ops.spec.sections import Size

if TYPE_CHECKING:
    from PIL.Image import Image

RunsOn = Literal["cpu", "model"]
CALL_SECONDS = 600.0
USUAL_PROMPT = "Describe the picture."
# The columns that rules, indexes, exports and loaders already have.
_TAKEN = """id ref url crop fate detail split sha256 width height file_bytes text caption_words caption_repeats label
            attributes meta image source images texts captions"""


def _free_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,49}", name, re.ASCII):
        raise ValueError("a signal's name is letters, digits and underscores, and starts with no digit")
    if name.lower() in _TAKEN.split():
        raise ValueError(f"every row already has a column {name.lower()!r}; give the signal another name")
    return name


SignalName = Annotated[str, AfterValidator(_free_name)]


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class SignalSettings(Section):
    """The base of a kind of signal. Give a subclass its keys as pydantic fields, and a method `measure`.

    Name the subclass in an entry point of the group `prep_ops.signals`, whose name is then the `kind`. One instance
    serves a whole task, so a `functools.cached_property` is the place for a model.
    """

    kind: str
    version: str | int | float | None = None
    """Change it to measure every picture again, as after replacing a file that your function reads."""
    batch_size: Count | None = None
    """The most rows in one call. When left out, it is 32, or what suits the model."""
    runs_on: RunsOn | None = None
    """With `model`, as for the kinds that name one, it runs on `airflow.model_pool` and `model_queue`."""

    _revision: ClassVar[int] = 1  # Raise it when the same settings should give other values.
    _shape: ClassVar[Any] = None  # Of its values, where that is known before any is measured.

    def measure(self, images: list["Image"]) -> Sequence[Any]:
        """Give a value for each row. As for your own function, its parameters name its inputs."""
        raise InputError(f"the signal kind {self.kind!r} has no method `measure`")

    def _inputs(self, folder: str) -> list[str] | None:
        """The names of what it reads, as far as they can be told without running any code."""
        return ["images"]


class UnloadedSignal(SignalSettings):
    """The keys of another package's kind, before a build has loaded that package."""

    model_config = ConfigDict(extra="allow")

    def _inputs(self, folder: str) -> list[str] | None:
        return written_parameters(f"{installed_kinds(SIGNALS)[self.kind].value}.measure", folder)


class QualitySignal(SignalSettings):
    """`sharpness`, `brightness`, `flatness` and `greyness`, each from 0 to 1. It needs no model."""

    _shape = dict.fromkeys(("sharpness", "brightness", "flatness", "greyness"), "number")

    kind: Literal["quality"]


class LanguageSignal(SignalSettings):
    """The language of the caption, as a code such as `en`. It needs the extra `[language]`."""

    _shape = "text"

    kind: Literal["language"]

    def _inputs(self, folder: str) -> list[str]:
        return ["texts"]


class OwnFunction(Section):
    call: Call
    """The function, as `module:function`. The module is on the Python path or beside the spec."""
    arguments: dict[str, Any] = {}
    """Its keyword arguments. Releases record them, but for those with names such as `password` or `token`."""
    timeout: Annotated[float, Field(gt=0)] = CALL_SECONDS
    """The seconds after which one call counts as hung."""

    def _inputs(self, folder: str) -> list[str] | None:
        names = written_parameters(self.call, folder)
        return names and [name for name in names if name not in self.arguments]


class PythonSignal(OwnFunction, SignalSettings):
    """Your own function. Its parameters name its inputs: `images`, `texts`, other signals and the list's columns."""

    kind: Literal["python"]
    size: Size | None = None
    """One of `resized.sizes`. Its `images` are then the pictures that training gets, after any edits."""


class ModelSignal(SignalSettings):
    _revision = 2

    runs_on: RunsOn | None = "model"
    model: Annotated[str, Field(min_length=1)]
    """A model's name on the Hugging Face Hub, or a folder that `save_pretrained` wrote."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. Later builds keep to the commit that the first one used."""

    @property
    def _folders(self) -> list[str]:
        """Those of the model's files that it reads. The first has the weights, and the last any tokenizer."""
        subfolder = (getattr(self, "subfolder", None) or "").strip("/")
        return list(dict.fromkeys([subfolder, subfolder.replace("text_encoder", "tokenizer")]))


class TextMatchSignal(ModelSignal):
    """How well the caption fits the picture: their cosine similarity under a CLIP or SigLIP model."""

    _shape = "number"

    kind: Literal["text_match"]

    def _inputs(self, folder: str) -> list[str]:
        return ["images", "texts"]


class ClassifierSignal(ModelSignal):
    """An image classifier's likeliest `label`, and its `score`. A model with one output gives that as the score."""

    kind: Literal["classifier"]
    label: str | None = None
    """Make the signal a number instead: the probability of this label."""


class EmbeddingSignal(ModelSignal):
    """A vector of length 1 that describes the picture."""

    _shape = "vector"

    kind: Literal["embedding"]


class DetectorSignal(ModelSignal):
    """A list of the things in the picture, each with its `label`, its `score` and its `box`."""

    _shape: ClassVar[Any] = [{"label": "text", "score": "number", "box": ["number"]}]

    kind: Literal["detector"]
    labels: list[str] = []
    """The labels to look for; all of the model's when left out."""
    threshold: Share = 0.5
    """The least score of a thing that is listed."""


class CaptionSignal(ModelSignal):
    """What a vision-language model writes about the picture."""

    _shape = "text"

    kind: Literal["caption"]
    prompt: str | None = None
    """What to ask it. A chat model is otherwise asked to describe the picture."""
    max_tokens: Count = 100
    """The caption is cut off after this many."""
    tiles: bool = False
    """Let a model such as SmolVLM also look at the picture tile by tile, which takes many times as long."""


class LatentSignal(ModelSignal):
    """The training picture as a diffusers autoencoder encodes it: `mean`, `std`, `shift` and `scale`."""

    _shape = "array"

    kind: Literal["latent"]
    size: Size
    """One of `resized.sizes`."""
    subfolder: str | None = None
    """Where the model lies in a whole pipeline, such as `vae`."""
    mirrored: bool = False
    """Also store `mirrored_mean` and `mirrored_std`, of the picture with left and right swapped."""


class TextEmbeddingSignal(ModelSignal):
    """A text encoder's last `states` for the caption that training gets, and their `mask`."""

    _shape = "array"

    kind: Literal["text_embedding"]
    subfolder: str | None = None
    """Where the model lies in a whole pipeline, such as `text_encoder_2`."""
    max_tokens: Count = 128
    """Every caption is cut or padded to this many, or to the model's own limit if that is less."""

    def _inputs(self, folder: str) -> list[str]:
        return ["texts"]


class OfAnEmbedding(SignalSettings):
    embedding: Annotated[str, Field(min_length=1)]
    """The name of a signal of the kind `embedding`."""

    def _inputs(self, folder: str) -> list[str]:
        return [self.embedding]


class SimilaritySignal(OfAnEmbedding):
    """The picture's cosine similarity to the nearest of some phrases or examples. It reads only stored embeddings."""

    _shape = "number"

    kind: Literal["similarity"]
    runs_on: RunsOn | None = "model"
    text: Annotated[
        list[Annotated[str, Field(pattern=r"\S")]], BeforeValidator(_listed, json_schema_input_type=str | list[str])
    ] = []
    """One phrase or several. The embedding must be that of a CLIP or SigLIP model."""
    like: Annotated[list[Location], BeforeValidator(_listed, json_schema_input_type=str | list[str])] = []
    """One picture's file or several."""
    labels: list[Annotated[str, Field(pattern=r"\S")]] = []
    """Phrases to choose among. The value is then the nearest one, as `label`, with its `score`."""

    @model_validator(mode="after")
    def _of_one_sort(self) -> Self:
        # A phrase is never as near to a picture as another picture is.
        if sum(map(bool, (self.text, self.like, self.labels))) != 1:
            raise ValueError("give one of `text`, `like` and `labels`")
        return self


class ClusterSignal(OfAnEmbedding):
    """The `number` of the picture's group of like ones, and its `typicality` there. It needs the extra `[clusters]`."""

    _shape: ClassVar[Any] = {"number": "number", "typicality": "number"}

    kind: Literal["cluster"]
    clusters: Annotated[int, Field(ge=2, le=10_000)] = 100
    """How many groups to make. Their centres are fitted once; change `version` to fit them again."""


class Blur(Section):
    blur: Annotated[str, Field(min_length=1)]
    """The signal or column that has the boxes, each as `[left, top, right, bottom]` in fractions of the picture."""

    @property
    def parameter(self) -> str:
        """No function can have it, so a list's column may reach `blur` as text, and a function as numbers."""
        return f"boxes in {self.blur}"

    def _inputs(self, folder: str) -> list[str]:
        return ["images", self.blur]


class OwnEdit(OwnFunction):
    version: str | int | float | None = None
    """Change it to edit every picture again, as after replacing a file that your function reads."""
    runs_on: RunsOn = "cpu"
    """With `model`, all the edits run on `airflow.model_pool` and `model_queue`."""


def _edit_of_its_kind(data: Any) -> Any:
    """A union would report each mistake once for either kind."""
    return (OwnEdit if "call" in data else Blur).model_validate(data) if isinstance(data, dict) else data


Edit = Annotated[Blur | OwnEdit, BeforeValidator(_edit_of_its_kind)]

"""Settling a spec's signals and edits as columns: what identifies each, what it reads, and its level."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prep_ops.columns.signals import kinds
from prep_ops.columns.signals.kinds import Description
from prep_ops.corpus.columns import Operand, Signal, of_caption
from prep_ops.curation.expressions.binding import Binder
from prep_ops.errors import InputError, suggestion
from prep_ops.sources.own_code import importable_from
from prep_ops.spec.levels import EDITS, Level, stand_in
from prep_ops.spec.model import Spec
from prep_ops.spec.signals import (
    Blur,
    EmbeddingSignal,
    LatentSignal,
    OfAnEmbedding,
    PythonSignal,
    SignalSettings,
    TextEmbeddingSignal,
)
from prep_ops.store.documents import digest


class Declared(NamedTuple):
    """What can be known before the list is read."""

    name: str
    description: Description
    settings: SignalSettings | None = None  # None for the edits.

    @property
    def what(self) -> str:
        return f"signals.{self.name}" if self.settings else "edits"

    def as_signal(self) -> Signal:
        """As yet with no inputs, and no level."""
        return Signal(
            name=self.name,
            kind="signal" if self.settings else "edit",
            identity="",
            definition=self.description.definition,
            runs_on=(self.settings and self.settings.runs_on) or "cpu",
            reads_text=self.description.reads_text,
            size=self.settings.size if isinstance(self.settings, PythonSignal | LatentSignal) else None,
            shape=self.description.shape,
            model_is_folder=self.description.model_is_folder,
            follows_captions=isinstance(self.settings, TextEmbeddingSignal),
            function=self.settings.kind if self.settings else "",
        )


def declared_in(spec: Spec) -> Iterator[Declared]:
    with importable_from(spec._folder):
        for name, given in spec.signals.items():
            settings = kinds.loaded(name, given, spec._folder)
            declared = Declared(name, kinds.describe(name, settings, spec._folder), settings)
            if (size := declared.as_signal().size) and size not in (
                sizes := spec.resized.size_list if spec.resized else []
            ):
                has = ", ".join(map(str, sizes)) or "none"
                raise InputError(f"signals.{name}.size: {size} must be one of `resized.sizes`, which has {has}")
            yield declared
        if spec.edits:
            yield Declared(EDITS, kinds.describe_edits(spec.edits, spec._folder))


def settled(declared: Declared, spec: Spec, levels: dict[str, Level], binder: Binder) -> Signal:
    signal, boxes = (
        declared.as_signal(),
        {each.parameter: each.blur for each in spec.edits if isinstance(each, Blur)},
    )
    inputs, reads_picture = {}, signal.kind == "edit"
    for names in declared.description.parameters:
        reads_picture |= "images" in names
        for name in (each for each in names if each not in ("images", "texts")):
            if operand := binder.parameter(boxes.get(name, name)):
                # Boxes stay text, since a cell that is no JSON would be read as a null, and so as no box.
                inputs[name] = operand.but(path=[name], type="text") if name in boxes else operand
            elif name == names[0] and "images" not in names:
                reads_picture = True
            else:
                hint = suggestion(wrong := boxes.get(name, name), binder.parameter_names)
                raise InputError(
                    f"{declared.what}: {wrong!r} is no signal and no column of the list{hint}"
                    + (
                        ""
                        if name in boxes
                        else "; a parameter that is no input needs a default, or a value in `arguments`"
                    )
                )
    if signal.size and not reads_picture:
        raise InputError(f"{declared.what}: it has a `size`, and takes no `images`")
    level = levels[signal.name]
    if not reads_picture:
        level = levels.get(stand_in(signal.name, "picture"), level)
    if signal.runs_on == "cpu":
        level = levels.get(stand_in(signal.name, "model"), level)
    for source in (each.key for each in inputs.values() if each.origin == "signal" and each.key in levels):
        if source == signal.name or levels[source] >= levels[signal.name]:
            raise InputError(
                f"{declared.what} reads {source}, which cannot be seen in its module's text. DAGs are put in order "
                "without running your code, so name a plain `def` in the module that defines it"
            )
    identity = digest(
        declared.description.depends_on, signal.reads_text, *(_of_the_picture(spec, signal) if reads_picture else ())
    )
    if isinstance(settings := declared.settings, OfAnEmbedding) and binder.shape_of(settings.embedding) != "vector":
        raise InputError(f"{declared.what}.embedding: {settings.embedding!r} is not a signal of the kind `embedding`")
    if isinstance(settings, EmbeddingSignal):
        model = kinds.model_folder(settings, spec._folder) if signal.model_is_folder else settings.model
        signal = signal.but(model_settings=settings.model_dump() | {"model": model})
    return signal.but(identity=identity, reads_picture=reads_picture, inputs=list(inputs.values())).at(level)


def _of_the_picture(spec: Spec, signal: Signal) -> list[Any]:
    """The settings that change the pixels that it gets, or for an edit those that it gives."""
    images = spec.images
    settings: list[Any] = [images.to_srgb, *[(images.short_side, images.max_side)] * (images.keep == "shrunk")]
    if signal.size and spec.resized:
        settings.append(spec.resized.model_dump(exclude={"sizes"}))
    return settings + [images.model_dump(exclude={"max_pixels"})] * (signal.kind == "edit")


def for_each_caption(signals: list[Signal], captions: int) -> Iterator[Signal]:
    """A signal that follows the captions becomes a column for each of a mix. They share their stored values."""
    for signal in signals:
        if not signal.follows_captions:
            yield signal
        elif not captions:
            yield signal.but(reads_text=True, inputs=[])
        for number in range(captions if signal.follows_captions else 0):
            caption = Operand(path=["texts"], origin="caption", key=str(number))
            yield signal.but(name=of_caption(signal.name, number), reads_text=False, inputs=[caption])

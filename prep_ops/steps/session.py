"""What the parts of one task share while they work: image workers, connections and progress."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from prep_ops.columns.decoding import shared_pool
from prep_ops.corpus.run import Run
from prep_ops.errors import StoreError
from prep_ops.imaging.pool import ImagePool
from prep_ops.progress import Advance, progress
from prep_ops.store.repository import Repository

if TYPE_CHECKING:
    from prep_ops.fetch.containers.one_pass import OnePass

Thing = TypeVar("Thing")


class TaskFacts(NamedTuple):
    """What the process that runs a step knows, and its run does not."""

    workers: int | None = None
    is_last_try: bool = True
    downloads_at_once: int = 1  # The run's download tasks that may be at work, this one included.
    spec_folder: str | None = None  # On this machine, where that is not the plan's.


class Session:
    """`todo` has the steps that the task will run, each with its number of pictures."""

    def __init__(
        self,
        corpus: Repository,
        run: Run,
        todo: dict[str, int],
        task: TaskFacts,
        count: Callable[[str, str, int], None] | None = None,
        one_pass: "OnePass | None" = None,
    ) -> None:
        self.one_pass = one_pass
        self.corpus = corpus
        self.run = run
        self.todo = todo
        self.task = task
        self._count = count
        self._things: dict[object, Any] = {}
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        with self._lock:
            self._is_over = True
        self._stack.__exit__(*failure)

    def shared(self, name: object, start: Callable[[], AbstractContextManager[Thing]]) -> Thing:
        """Something that is started when a part first needs it, and stopped when the task ends."""
        with self._lock:
            if self._is_over:  # This is how a thread that works ahead learns of a failure.
                raise StoreError("the step was stopped")
            if name not in self._things:
                self._things[name] = self._stack.enter_context(start())
            thing: Thing = self._things[name]
        return thing

    @property
    def pool(self) -> ImagePool:
        return self.shared("image workers", lambda: shared_pool(self.task.workers))

    def advance(self, step: str, part: str, pictures: int) -> None:
        advance: Advance = self.shared(step, lambda: progress(step, self.todo.get(step)))
        advance(pictures)
        if self._count:
            self._count(step, part, pictures)

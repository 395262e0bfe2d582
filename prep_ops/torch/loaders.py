"""The loaders that `dataloaders` gives."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from prep_ops.errors import InputError
from prep_ops.torch import frameworks
from prep_ops.torch.fetching import Fetchable, fetched_ahead
from prep_ops.torch.samplers import RankSampler, StepsTaken

_PLAIN, _IN_RUNS = 1, 2  # Versions of the state. A reader that knows no runs must refuse the second.


class _FetchedBatches:
    def __init__(self, dataset: Fetchable, sampler: RankSampler) -> None:
        self._dataset, self._sampler = dataset, sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return fetched_ahead(self._dataset, self._sampler._windows(), self._sampler.layout.place[1])


class RankLoader(DataLoader[dict[str, Any]]):
    """One rank's share of the samples. From S3, they are fetched ahead."""

    def __init__(self, dataset: Any, sampler: RankSampler, is_remote: bool, **arguments: Any) -> None:
        super().__init__(dataset, batch_sampler=sampler, **arguments)
        self._sampler = sampler
        self._batches = _FetchedBatches(dataset, sampler) if is_remote else sampler
        self._accelerator: Any = None

    @property
    def sampler(self) -> Any:
        """Made anew each time, so that no cycle keeps a loader's workers and its lease alive."""
        return frameworks.AlreadyDealt(self._plain_sampler, getattr(self, "set_epoch", None))

    @sampler.setter
    def sampler(self, plain: Any) -> None:
        self._plain_sampler = plain

    @property
    def _index_sampler(self) -> Any:
        """What torch draws from. `batch_sampler` stays plain, so that to look through it fetches nothing."""
        return self._batches

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this, and then leaves the loader as it is. Its own would deal the batches a second time."""
        if not self._accelerator and (accelerator := frameworks.preparing_accelerator()):
            layout = self._sampler.layout
            place = frameworks.place_under(accelerator, layout.rank, layout.world_size, layout.is_given)
            self._accelerator, (layout.rank, layout.world_size) = accelerator, place
        return bool(self._accelerator)

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = super().__iter__()
        if not self._accelerator:
            return batches
        return frameworks.as_accelerate_would(self._accelerator, self, batches, len(self._sampler))


class ResumableLoader(RankLoader):
    """The training loader that `dataloaders` gives. Every pass is a whole new epoch, however the last one ended.

    Only the first pass after `load_state_dict` is shorter: it gives what the saved epoch had left.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: RankSampler,
        is_remote: bool,
        identity: dict[str, Any],
        classes: list[str],
        **arguments: Any,
    ) -> None:
        super().__init__(dataset, sampler, is_remote, **arguments)
        self._identity = identity
        self._classes = classes
        self._steps = 0  # Counted here, not in the sampler, which workers run ahead of.
        self._pass = object()
        self._ranks_in_pass = 1
        self._whole_length: int | None = None

    @property
    def epoch(self) -> int:
        return self._sampler._epoch

    @property
    def classes(self) -> list[str]:
        """Class names, by label. Mixed corpora share one list, merged by name."""
        return list(self._classes)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the epoch that was just resumed keeps its place."""
        if epoch != self.epoch or self._steps:
            self._go_to(epoch, [])

    def _go_to(self, epoch: int, taken: list[StepsTaken], runs: list[int] | None = None) -> None:
        self._sampler._go_to(epoch, taken, runs)
        self._steps, self._pass = 0, object()

    def __len__(self) -> int:
        return self._whole_length or len(self._sampler)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._steps:  # The last pass was left early.
            self._go_to(self.epoch + 1, [])
        this_pass, length, self._ranks_in_pass = self._pass, len(self._sampler), self._sampler.layout.place[1]
        for batch in super().__iter__() if length else ():
            if self._pass is this_pass:
                self._steps += 1
                if self._steps == length:  # Now, since a caller that counts batches does not ask for another.
                    self._go_to(self.epoch + 1, [])
            yield batch
        if self._pass is this_pass:
            self._go_to(self.epoch + 1, [])

    def state_dict(self) -> dict[str, Any]:
        """Plain data, and the same on every rank that has taken as many steps."""
        current = StepsTaken(self._ranks_in_pass, self._sampler.batch_size, self._steps)
        stints = [list(each) for each in self._sampler._taken + [current] * bool(self._steps)]
        order = {"version": _IN_RUNS, "runs": self._sampler.runs} if self._sampler.runs else {"version": _PLAIN}
        return {**order, **self._identity, "epoch": self.epoch, "stints": stints}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the first unseen sample, with any number of ranks."""
        state = {"content": self._identity["content"], **state}  # The first states did not say.
        for name, value in {"version": _IN_RUNS if state.get("runs") else _PLAIN, **self._identity}.items():
            if state.get(name) != value:
                raise InputError(
                    f"cannot resume: the state has {name} = {state.get(name)!r}, and this loader {value!r}"
                )
        if frameworks.is_called_by_lightning():  # It asks for the length once, and holds every epoch to it.
            self._go_to(state["epoch"], [])
            self._whole_length = len(self._sampler)
        taken = [StepsTaken(*each) for each in state["stints"]]
        self._go_to(state["epoch"], taken, state.get("runs"))
        if taken and not len(self._sampler):
            self._go_to(self.epoch + 1, [])
        elif taken and self._whole_length:
            steps = sum(each.steps for each in taken)
            frameworks.require_room_in_lightning_s_epoch(steps, len(self._sampler), self._whole_length, *taken[-1][:2])

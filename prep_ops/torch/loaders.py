"""The loaders that `dataloaders` gives."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from prep_ops.torch import frameworks
from prep_ops.torch.fetching import Fetchable, fetched_ahead
from prep_ops.torch.position import Position
from prep_ops.torch.samplers import RankSampler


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
        self._sampler.layout.follow_lightning()
        return frameworks.AlreadyDealt(self._plain_sampler, getattr(self, "set_epoch", None))

    @sampler.setter
    def sampler(self, plain: Any) -> None:
        self._plain_sampler = plain

    @property
    def _index_sampler(self) -> Any:
        """What torch draws from. `batch_sampler` stays plain, so that iterating over it fetches nothing."""
        return self._batches

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this, and then leaves the loader as it is. Its own would deal the batches a second time."""
        if not self._accelerator and (accelerator := frameworks.preparing_accelerator()):
            layout = self._sampler.layout
            place = frameworks.place_under(accelerator, layout.rank, layout.world_size, layout.is_given)
            self._accelerator, (layout.rank, layout.world_size) = accelerator, place
            layout.pads = accelerator.even_batches and not layout.may_repeat
        return bool(self._accelerator)

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = super().__iter__()
        if not self._accelerator:
            return batches
        remainder = self._sampler._samples_before_the_padding()
        return frameworks.as_accelerate_would(self._accelerator, self, batches, len(self._sampler), remainder)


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
        self._classes = classes
        self._position = position = Position(sampler, identity)
        # Fabric's wrapper has only what is in a loader's `__dict__`.
        vars(self).update(state_dict=position.state, load_state_dict=position.resume)

    @property
    def epoch(self) -> int:
        return self._sampler._epoch

    @property
    def classes(self) -> list[str]:
        """Class names, by label. Mixed corpora share one list, merged by name."""
        return list(self._classes)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the epoch that was just resumed keeps its place."""
        if (epoch != self.epoch or self._position.steps) and not frameworks.is_called_by_fabric():
            self._position.go_to(epoch)

    def __len__(self) -> int:
        return self._position.whole_length or len(self._sampler)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._position.counted(self._batches_of_the_epoch)

    def _batches_of_the_epoch(self) -> Iterator[Any]:
        for dataset in getattr(self.dataset, "datasets", [self.dataset]):
            dataset.set_epoch(self.epoch)
        return super().__iter__()

    def state_dict(self) -> dict[str, Any]:
        """Plain data, and the same on every rank that has taken as many steps."""
        return self._position.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the first unseen sample, with any number of ranks."""
        self._position.resume(state)

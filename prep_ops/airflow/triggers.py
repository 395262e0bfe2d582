"""Starting a run when a source changes. It waits in the triggerer, and holds no worker slot."""

import asyncio
import datetime
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from prep_ops.airflow.bundles import is_in_a_bundle
from prep_ops.airflow.compat import TriggerMemory
from prep_ops.airflow.process import Child, StepError
from prep_ops.clouds import connection_ids
from prep_ops.errors import PrepOpsError
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Watch

_SECONDS_TO_SETTLE = 10.0
_SECONDS_FOR_AN_EVENT_TO_LAND = 10.0


def _as_of_today(location: str) -> str:
    return location.replace("{date}", datetime.datetime.now(datetime.UTC).date().isoformat())


def trigger_for(spec: Spec) -> "SourceChangedTrigger":
    watch = spec.watch if isinstance(spec.watch, Watch) else Watch()
    location, parsed = spec.watched_location or "", None
    if is_in_a_bundle(location):
        from prep_ops.fetch.inputs.fingerprint import fingerprint_by_content

        location, parsed = "", fingerprint_by_content(_as_of_today(location), spec._folder) or ""
    access = spec.model_dump(include={"buckets"}) | spec.download.model_dump(include={"headers"})
    return SourceChangedTrigger(location, watch.interval, connection_ids(spec.airflow), spec.name, access, parsed)


class SourceChangedTrigger(BaseEventTrigger):
    """Fires on first sight of a source, and whenever it has changed and then kept still."""

    def __init__(
        self,
        location: str,
        interval: float,
        conn_ids: dict[str, str] | None = None,
        corpus: str = "",
        access: dict[str, Any] | None = None,
        parsed: str | None = None,
    ) -> None:
        """Airflow merges triggers with equal arguments, so `corpus` keeps two watchers of one source apart.

        `parsed` is the fingerprint of a source in a DAG bundle, which only the DAG processor can see.
        """
        super().__init__()
        self.location = location
        self.interval = interval
        self.conn_ids = conn_ids
        self.corpus = corpus
        self.access = access
        self.parsed = parsed

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("location", "interval", "conn_ids", "corpus", "access", "parsed")
        return "prep_ops.airflow.triggers.SourceChangedTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        memory = TriggerMemory(self, f"prep_ops_watch_{self.corpus}")
        announced = await memory.get()
        while True:
            current = await self._look()
            if current is None or current == announced:
                await asyncio.sleep(self.interval)
                continue
            await asyncio.sleep(min(self.interval, _SECONDS_TO_SETTLE))
            if await self._look() == current:  # Otherwise it is still being written.
                # Remembered only after the event is out, so a restart can repeat a change but never lose one.
                await memory.set("")
                yield TriggerEvent({"fingerprint": current})
                await asyncio.sleep(_SECONDS_FOR_AN_EVENT_TO_LAND)
                await memory.set(announced := current)

    async def _look(self) -> str | None:
        if self.parsed is not None:
            return self.parsed or None
        location = _as_of_today(self.location)
        child = Child()  # Walking a million files must not hold up the triggerer's other work.

        def ask() -> str | None:
            request = {
                "step": "fingerprint",
                "location": location,
                "access": {**(self.access or {}), "corpus": self.corpus},
            }
            found = child.ask(request, self.conn_ids or {}, lambda *_: None)
            return found and f"{location.rpartition('/')[2].partition('?')[0]} {found}"

        try:
            return await sync_to_async(ask, thread_sensitive=False)()
        except (StepError, PrepOpsError) as error:
            self.log.warning("Cannot look at the source: %s", error)
            return None
        finally:
            child.kill()

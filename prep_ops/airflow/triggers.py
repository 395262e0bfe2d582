"""Starting a run when a source changes. It waits in the triggerer, and holds no worker slot."""

import asyncio
import datetime
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from prep_ops.airflow.connections import aws_connection
from prep_ops.airflow.process import Child, StepError
from prep_ops.errors import PrepOpsError

_STATE_KEY = "fingerprint"
_SECONDS_TO_SETTLE = 10.0
_SECONDS_FOR_AN_EVENT_TO_LAND = 10.0


class SourceChangedTrigger(BaseEventTrigger):
    """Fires on first sight of a source, and whenever it has changed and then kept still."""

    def __init__(self, location: str, interval: float, aws_conn_id: str | None = None) -> None:
        super().__init__()
        self.location = location
        self.interval = interval
        self.aws_conn_id = aws_conn_id

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"location": self.location, "interval": self.interval, "aws_conn_id": self.aws_conn_id}
        return "prep_ops.airflow.triggers.SourceChangedTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        state = self.asset_state_store
        assert state is not None
        announced = await state.aget(_STATE_KEY)
        while True:
            current = await self._look()
            if current is None or current == announced:
                await asyncio.sleep(self.interval)
                continue
            await asyncio.sleep(min(self.interval, _SECONDS_TO_SETTLE))
            if await self._look() == current:  # Otherwise it is still being written.
                # Remembered only after the event is out, so a restart can repeat a change but never lose one.
                await state.aset(_STATE_KEY, "")
                yield TriggerEvent({"fingerprint": current})
                await asyncio.sleep(_SECONDS_FOR_AN_EVENT_TO_LAND)
                await state.aset(_STATE_KEY, announced := current)

    async def _look(self) -> str | None:
        location = self.location.replace("{date}", datetime.datetime.now(datetime.UTC).date().isoformat())
        child = Child()  # Walking a million files must not hold up the triggerer's other work.

        def ask() -> str | None:
            connection = aws_connection(self.aws_conn_id) if location.startswith("s3://") else None
            found = child.ask({"step": "fingerprint", "location": location}, connection, lambda *_: None)
            return found and f"{location.rpartition('/')[2].partition('?')[0]} {found}"

        try:
            return await sync_to_async(ask, thread_sensitive=False)()
        except (StepError, PrepOpsError) as error:
            self.log.warning("Cannot look at the source: %s", error)
            return None
        finally:
            child.kill()

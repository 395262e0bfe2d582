"""### Example: act on each new release

Runs whenever `latest` of the corpus `demo` moves. Copy it to start training, or to tell another system.
"""

from typing import Any

from airflow.sdk import DAG, task

from prep_ops.airflow import corpus_asset

DEMO = corpus_asset("demo")

with DAG(
    "example_on_publish", description="Opens each new demo release", doc_md=__doc__, schedule=[DEMO], tags={"prep-ops"}
):

    @task
    def open_new_release(triggering_asset_events: Any = None) -> dict[str, Any]:
        import prep_ops

        event = max(triggering_asset_events[DEMO], key=lambda event: event.timestamp).extra
        # By id, since `latest` may have moved again.
        release = prep_ops.open_release(f"{event['name']}@{event['release']}", store=event["store"])
        return {"release": release.id, "splits": release.splits}

    open_new_release()

"""The plugin: the corpus browser, behind Airflow's own login. `pools.py` checks a run's pools."""

import functools
import os
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from prep_ops.airflow.compat import stored_plan_tasks, with_login_for_pages
from prep_ops.airflow.links import browser_path
from prep_ops.airflow.plugin import pools
from prep_ops.clouds import connection_ids


@functools.cache
def _browser() -> Any:
    from airflow.api_fastapi.core_api.security import get_user, requires_access_dag
    from fastapi import HTTPException, Request

    from prep_ops.browser.app import create_app
    from prep_ops.browser.waiting import SharedCalls

    def may(method: Any, request: Any, user: Any, name: str) -> bool:
        try:
            requires_access_dag(method)(Request(request.scope | {"path_params": {"dag_id": f"corpus_{name}"}}), user)
        except HTTPException:
            return False
        return True

    def author_of(request: Any, user: Any, name: str) -> str | None:
        return str(user.get_name()) if may("PUT", request, user, name) else None

    corpora = functools.partial(_corpora, SharedCalls())
    return with_login_for_pages(create_app(corpora, get_user, functools.partial(may, "GET"), author_of))


def _corpora(shared_calls: Any) -> dict[str, Any]:
    """Where each corpus is that has a spec, even a broken one, or a DAG, or is in the default store."""
    from prep_ops.airflow.connections import connection_to
    from prep_ops.airflow.discovery import discover
    from prep_ops.browser.corpus_cache import Place
    from prep_ops.corpus.history import corpus_names
    from prep_ops.errors import PrepOpsError
    from prep_ops.store.base import Store
    from prep_ops.store.opening import open_store

    def store(location: str | None = None, conn_ids: dict[str, str] | None = None) -> Store:
        location = location or os.environ.get("PREP_OPS_STORE", "")
        return open_store(location, connection_to(location, conn_ids or {}))

    try:
        corpora = dict.fromkeys(shared_calls("names", lambda: corpus_names(store())), Place(store))
    except PrepOpsError:  # Each corpus that relies on this store shows the fault in its own row.
        corpora = {}
    found = discover()
    places = {spec.name: (spec.store, connection_ids(spec.airflow)) for spec in found.specs.values()}
    for name, plan in stored_plan_tasks(but_for=set(places)).items():
        places[name] = getattr(plan, "store", None), connection_ids(plan)
    faults = {each.name: each.fault for each in found.broken}
    places = {each.name: (each.store, each.conn_ids) for each in found.broken} | places
    return corpora | {name: Place(functools.partial(store, *at), faults.get(name)) for name, at in places.items()}


class _LazyBrowser:
    """Every task loads the plugins, and only the API server should pay for importing the pages."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from anyio import to_thread

        app = _browser() if _browser.cache_info().currsize else await to_thread.run_sync(_browser)
        await app(scope, receive, send)


class Plugin(AirflowPlugin):
    name = "prep_ops"
    listeners = [pools]
    fastapi_apps = [{"app": _LazyBrowser(), "url_prefix": "/prep-ops", "name": "prep-ops"}]
    external_views = [
        {
            "name": "Corpora",
            "href": browser_path(),
            "destination": "nav",
            "url_route": "prep-ops",
        },
        {
            "name": "Progress",
            "href": browser_path("runs/{DAG_ID}/{RUN_ID}"),
            "destination": "dag_run",
            "url_route": "prep-ops-progress",
        },
    ]

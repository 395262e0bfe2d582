from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class PerDagAuthManager(SimpleAuthManager):
    """Airflow's simple login, where `guest` may read every DAG but the demo's two."""

    def is_authorized_dag(self, *, user, details=None, **request):
        if user.get_name() == "guest" and details and (details.id or "").startswith("corpus_demo"):
            return False
        return super().is_authorized_dag(user=user, details=details, **request)

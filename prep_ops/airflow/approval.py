"""Asking a person, in Airflow's Required Actions, whether a refused build may be published."""

from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator

from prep_ops.airflow.links import browser_path, build_page
from prep_ops.progress import counted


class ApproveOperator(ApprovalOperator):
    """Asks whether to publish a build that a gate refused. It ends at once if none did."""

    def __init__(self, *, validated_by: str, **kwargs: Any) -> None:
        super().__init__(subject="Publish a refused build?", fail_on_reject=True, **kwargs)
        self.validated_by = validated_by

    def _refusal(self, context: Any) -> Any:
        self.params = type(self.params)()  # Else the form that started the run would be shown again.
        return context["ti"].xcom_pull(self.validated_by, key="refusal")

    def execute(self, context: Any) -> None:
        if not (refusal := self._refusal(context)):
            return
        self.subject = f"Publish {refusal['name']} as of {refusal['date']}, though a gate refused it?"
        self.body = _body(refusal)
        super().execute(context | {"exception": f"{self.subject} {'; '.join(refusal['failed_checks'])}"})

    def execute_complete(self, context: Any, event: dict[str, Any]) -> dict[str, Any]:
        refusal = self._refusal(context)
        answer = super().execute_complete(context, event)
        self.log.info("Approved by %s", (answer["responded_by_user"] or {}).get("name"))
        return {"run": refusal["run"], "checks": refusal["failed_checks"]}


def _body(refusal: dict[str, Any]) -> str:
    rows, page = refusal["rows"], browser_path(build_page(refusal["name"], refusal["run"]))
    dropped = "".join(f", {count:,} `{reason}`" for reason, count in rows["dropped"].items())
    return "\n\n".join(
        [
            "\n".join(f"- `{check.replace(':', '`:', 1)}" for check in refusal["failed_checks"]),
            f"Of {counted(rows['source'], 'row')} in the source: {rows['kept']:,} kept{dropped}.",
            f"[See the pictures]({page}/gallery), or [what was dropped and why]({page}).",
            "**Approve** publishes this build. **Reject** fails the run, and `latest` stays.",
        ]
    )

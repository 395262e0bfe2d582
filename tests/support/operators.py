"""Running an operator without a scheduler."""

from types import SimpleNamespace


def execute(operator, instance=None, task_id="step", **arguments):
    """Its result, and the XComs that it pushed."""
    pushed = {}
    instance = SimpleNamespace(**{"try_number": 1, "max_tries": 0, "xcom_push": pushed.__setitem__, **(instance or {})})
    return operator(task_id=task_id, **arguments).execute({"ti": instance}), pushed

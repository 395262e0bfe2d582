"""Builds' reports and plans, as lines for people."""

from typing import Any

from prep_ops.progress import human_bytes


def _by_reason(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _example(row: dict[str, Any]) -> str:
    return f"{row['ref']} ({row['detail']})".lstrip() if row["detail"] else str(row["ref"])


def describe_build(report: dict[str, Any]) -> list[str]:
    rows = report["rows"]
    if report["failed_checks"]:
        verdict = f"Refused {report['name']}; latest stays. Use --force to publish it anyway."
    elif not report["published"]:
        verdict = f"No change: {report['name']}@{report['release']} stands."
    else:
        stays = "a trial; latest stays" if report["trial"] else "latest stays: it is held, or is of a later date"
        verdict = (
            f"Published {report['name']}@{report['release']} ({'now latest' if report['moved_latest'] else stays})."
        )
    lines = [verdict, *(f"  failed {check}" for check in report["failed_checks"])]
    lines.append(
        f"Rows: {rows['source']:,} in the source = {rows['kept']:,} kept + {sum(rows['dropped'].values()):,} dropped"
    )
    lines += [
        f"  {name}: {counts['rows']:,} rows of {counts['pictures']:,} pictures"
        for name, counts in report["splits"].items()
    ]
    for reason, count in rows["dropped"].items():
        examples = report["examples"].get(reason)
        lines.append(f"  {reason}: {count:,}" + (f", such as {_example(examples[0])}" if examples else ""))
    if report["hosts"]:
        lines.append("Hosts that lost the most:")
        lines += [
            f"  {host['host']}: {_by_reason(host['dropped'])} of {host['rows']:,} rows" for host in report["hosts"]
        ]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if work := report.get("work"):
        lines.append(
            f"Work: fetched {work['fetched']:,}, resized {work['resized']:,}, "
            f"wrote {human_bytes(work['bytes_written'])}"
        )
    return lines


def describe_plan(plan: dict[str, Any]) -> list[str]:
    rows = plan["rows"]
    return [
        f"Plan for {plan['name']} as of {plan['date']}{' (a trial)' * plan['trial']}",
        f"Rows: {rows['source']:,} in the source; "
        f"{rows['added']:,} added, {rows['changed']:,} changed, {rows['removed']:,} removed",
        f"Images to fetch: {plan['images_to_fetch']:,}, in {plan['parts']['new']:,} new parts; "
        f"{plan['parts']['reused']:,} parts reused",
        f"Pictures to resize: {plan['pictures_to_resize']:,}",
        f"Bytes to write for them: about {human_bytes(plan['bytes_to_write'])}",
        *(f"Warning: {warning}" for warning in plan["warnings"]),
    ]

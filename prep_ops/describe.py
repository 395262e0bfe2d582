"""Outcomes and plans, as lines for people."""

from typing import Any

from prep_ops.progress import human_bytes


def _by_reason(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _example(row: dict[str, Any]) -> str:
    return f"{row['ref']} ({row['detail']})".lstrip() if row["detail"] else str(row["ref"])


def describe_outcome(outcome: dict[str, Any]) -> list[str]:
    rows = outcome["rows"]
    if outcome["failed_checks"]:
        verdict = f"Refused {outcome['name']}; latest stays. Use --force to publish it anyway."
    elif not outcome["published"]:
        verdict = f"No change: {outcome['name']}@{outcome['release']} stands."
    else:
        stays = "a trial; latest stays" if outcome["trial"] else "latest stays: it is held, or is of a later date"
        verdict = (
            f"Published {outcome['name']}@{outcome['release']} ({'now latest' if outcome['moved_latest'] else stays})."
        )
    lines = [verdict, *(f"  failed {check}" for check in outcome["failed_checks"])]
    lines.append(
        f"Rows: {rows['source']:,} in the source = {rows['kept']:,} kept + {sum(rows['dropped'].values()):,} dropped"
    )
    lines += [
        f"  {name}: {counts['rows']:,} rows of {counts['pictures']:,} pictures"
        for name, counts in outcome["splits"].items()
    ]
    for reason, count in rows["dropped"].items():
        examples = outcome["examples"].get(reason)
        lines.append(f"  {reason}: {count:,}" + (f", such as {_example(examples[0])}" if examples else ""))
    if outcome["hosts"]:
        lines.append("Hosts that lost the most:")
        lines += [
            f"  {host['host']}: {_by_reason(host['dropped'])} of {host['rows']:,} rows" for host in outcome["hosts"]
        ]
    lines += [f"Warning: {warning}" for warning in outcome["warnings"]]
    if work := outcome.get("work"):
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

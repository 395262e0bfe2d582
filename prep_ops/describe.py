"""Builds' reports and plans, as lines for people."""

from collections.abc import Iterator
from typing import Any

from prep_ops.progress import counted, human_bytes


def _by_reason(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _example(row: dict[str, Any]) -> str:
    return f"{row['ref']} ({row['detail']})".lstrip() if row["detail"] else str(row["ref"])


def _changes(rows: dict[str, int]) -> str:
    return f"{rows['added']:,} added, {rows['changed']:,} changed, {rows['removed']:,} removed"


def _spread(spread: dict[str, Any]) -> str:
    counts = [count for _, count in spread["histogram"]]
    if "min" in spread:
        bars = "".join(" ▁▂▃▄▅▆▇█"[-(-8 * count // max(counts))] for count in counts)
        shown = f"{spread['min']:.3g} {bars} {spread['max']:.3g}"
    else:
        shown = _by_reason(dict(spread["histogram"][:3])) or "no values"
    return shown + f"; {spread['null']:,} null" * bool(spread["null"])


def _where_to_look(report: dict[str, Any], build: str) -> Iterator[str]:
    name = report["name"]
    if report["rows"]["dropped"]:
        yield f"To see why each row was dropped: prep-ops rows {name}@{build} --dropped"
    if report["changes"].get("removed"):
        yield f"To see which rows have gone: prep-ops diff {name}@{report['previous']} {name}@{build}"


def describe_build(report: dict[str, Any], how_to_force: str = "Use --force") -> list[str]:
    rows, name = report["rows"], report["name"]
    if report["failed_checks"]:
        verdict = f"Refused {name}, so nothing was published. {how_to_force} to publish it anyway."
    elif not report["published"]:
        verdict = f"No change: {name}@{report['release']} stands."
    else:
        place = "now latest" if report["moved_latest"] else f"latest stays: {report['latest_stays']}"
        verdict = f"Published {name}@{report['release']} ({place})."
    lines = [verdict, *(f"  failed {check}" for check in report["failed_checks"])]
    lines += [f"  let through {check}" for check in report["waived_checks"]]
    lines += _where_to_look(report, build) if (build := report.get("refused_build")) else []
    if report["changes"]:
        lines.append(f"Since {name}@{report['previous']}: {_changes(report['changes'])}")
    lines.append(
        f"Rows: {rows['source']:,} in the source = {rows['kept']:,} kept + {sum(rows['dropped'].values()):,} dropped"
    )
    lines += [
        f"  {name}: {counted(counts['rows'], 'row')} of {counted(counts['pictures'], 'picture')}"
        for name, counts in report["splits"].items()
    ]
    for reason, count in rows["dropped"].items():
        examples = report["examples"].get(reason)
        lines.append(f"  {reason}: {count:,}" + (f", such as {_example(examples[0])}" if examples else ""))
    if without_caption := report.get("without_caption"):
        lines.append(f"Kept rows with no caption: {without_caption:,} of {rows['kept']:,}")
    if report["rules"]:
        lines.append("Dropped by each rule:")
        lines += [
            f"  {name}: {counts['dropped']:,}" + f" ({counts['null']:,} for a null)" * bool(counts["null"])
            for name, counts in report["rules"].items()
        ]
    if report["signals"]:
        lines += ["Signals:", *(f"  {name}: {_spread(spread)}" for name, spread in report["signals"].items())]
    if report["hosts"]:
        lines.append("Hosts that lost the most:")
        lines += [
            f"  {host['host']}: {_by_reason(host['dropped'])} of {counted(host['rows'], 'row')}"
            for host in report["hosts"]
        ]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if work := report.get("work"):
        lines.append(
            f"Work: fetched {work['fetched']:,}, resized {work['resized']:,}, "
            + f"measured {work.get('measured', 0):,}, " * ("measured" in work)
            + f"wrote {human_bytes(work['bytes_written'])}"
        )
    return lines


def _outlook(plan: dict[str, Any]) -> list[str]:
    if plan["failed_checks"]:
        return ["The build will be refused:", *(f"  {check}" for check in plan["failed_checks"])]
    if plan["unchanged"]:
        return ["The build will publish nothing" + (", unless an image has changed" if plan["unknown"] else "")]
    verb = "may" if plan["unknown"] else "will"
    place = f"; latest stays: {plan['latest_stays']}" if plan["latest_stays"] else ", as latest"
    return [f"The build {verb} publish a release{place}", *(f"  let through {each}" for each in plan["waived_checks"])]


def _disk(plan: dict[str, Any]) -> list[str]:
    sizes, rewritten = dict(plan["store_bytes"]), plan["shard_bytes_to_rewrite"]
    advice = {
        each["output"]: f"; `{each['setting']}` would save {human_bytes(each['bytes'])}"
        for each in plan["store_savings"]
    }
    return [
        *[f"  {human_bytes(rewritten)} of that is shards of stored pictures, which `shards: null` avoids"]
        * bool(rewritten),
        f"The release will take about {human_bytes(sizes.pop('total'))} of the store:",
        *(f"  {name}: {human_bytes(size)}{advice.get(name, '')}" for name, size in sizes.items() if size),
    ]


def describe_plan(plan: dict[str, Any]) -> list[str]:
    rows, before = plan["rows"], plan["compared_with"]
    dropped = sum(rows["dropped"].values())
    values = ", ".join(f"{name} {count:,}" for name, count in plan["values_to_compute"].items())
    since = f"{plan['name']}@{before['release']}, as of {before['date']}" if before else None
    return [
        f"Plan for {plan['name']} as of {plan['date']}{' (a trial)' * plan['trial']}",
        f"Rows: {rows['source']:,} in the source = {rows['kept']:,} kept + {dropped:,} dropped + "
        f"{rows['undecided']:,} undecided",
        *(f"  {reason}: {count:,}" for reason, count in rows["dropped"].items()),
        *([f"Dropped by rule: {_by_reason(rows['dropped_by_rule'])}"] if rows["dropped_by_rule"] else []),
        *([f"Of those, for a null: {_by_reason(rows['null_by_rule'])}"] if rows["null_by_rule"] else []),
        f"Since {since}: {_changes(rows)}" if since else f"No release to compare with: {_changes(rows)}",
        f"Images to fetch: {plan['images_to_fetch']:,}"
        + f", in {counted(plan['parts']['new'], 'new part')}" * bool(plan["parts"]["new"])
        + f"; {counted(plan['parts']['reused'], 'part')} reused" * bool(plan["parts"]["reused"]),
        f"Pictures to resize: {plan['pictures_to_resize']:,}",
        *([f"Values to compute, at most: {values}"] if values else []),
        f"Bytes to write: about {human_bytes(plan['bytes_to_write'])}",
        *_disk(plan),
        *_outlook(plan),
        *(f"Not known yet: {unknown}" for unknown in plan["unknown"]),
        *(f"Warning: {warning}" for warning in plan["warnings"]),
    ]

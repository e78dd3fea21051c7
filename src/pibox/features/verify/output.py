"""Verify's findings as tables, JSON and JUnit."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from pibox.core.errors import PiboxError
from pibox.system.console import Result, printable
from pibox.system.tables import plain_table, rendered, text_table
from pibox.verify.runner import VerifyReport

COLOURS = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim", "unknown": "magenta"}
NAMES_SHOWN = 2
JUNIT_TAGS = {"fail": "failure", "unknown": "error", "skip": "skipped"}


def verify_result(run_checks: Callable[[], VerifyReport], *, verbose: bool) -> Result:
    try:
        return report_result(run_checks(), verbose=verbose)
    except PiboxError as error:
        return with_checks(Result(error=error))


def with_checks(result: Result) -> Result:
    """Adds verify's JSON fields. If no check could run, the error becomes the only check."""
    unasked = _unasked(result.error.message if result.error else "")
    return result._replace(
        fields={"checks": unasked, "packages": [], "found": [], "mcp_servers": [], **(result.fields or {})}
    )


def _unasked(message: str) -> list[dict[str, str]]:
    return [{"id": "box.answers", "subject": "box", "status": "unknown", "message": message}]


def report_result(verify_report: VerifyReport, *, verbose: bool) -> Result:
    parts: list[RenderableType] = []
    if verify_report.packages:
        parts += [_package_table(verify_report, verbose=verbose), ""]
    if verify_report.found:
        parts += [_found_table(verify_report.found, verbose=verbose), ""]
    if servers := verify_report.mcp_servers:
        rows = ((each["name"], each["state"], _names(each["tools"], verbose=verbose)) for each in servers)
        parts += [text_table(("MCP server", "State", "Tools"), rows), ""]
    for check in verify_report.checks:
        if verbose or check["status"] != "pass" or check["id"] == "config.custom":
            words = printable(f" {check['subject']} ({check['id']}): {check['message']}")
            parts.append(Text.assemble((check["status"].upper(), COLOURS[check["status"]]), words))
    counts = Counter(check["status"] for check in verify_report.checks)
    totals = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
    summary = f"{len(verify_report.checks)} {'checks' if verify_report.checks[1:] else 'check'}: {totals}"
    fields = {name: getattr(verify_report, name) for name in ("checks", "packages", "found", "mcp_servers")}
    return Result(rendered(*parts, summary), fields, verify_report.failure(), summary=f"{summary}.")


def _package_table(verify_report: VerifyReport, *, verbose: bool) -> Table:
    table = plain_table("Package", "Loaded", "Tools", "Commands", "Skills")
    for package in verify_report.packages:
        tools = [f"{tool} (inactive)" if tool in package["inactive_tools"] else tool for tool in package["tools"]]
        cells = [
            _names(tools, verbose=verbose),
            _count([f"/{command}" for command in package["commands"]], verbose=verbose),
            _count(package["skills"], verbose=verbose),
        ]
        name = Text(printable(f"{package['name']} {package['version'] or ''}".strip()))
        loaded = _loaded(package, pi_started=verify_report.tools is not None)
        table.add_row(name, loaded, *(Text(printable(cell)) for cell in cells))
    return table


def _loaded(package: dict[str, Any], *, pi_started: bool) -> Text:
    if not package["registered"]:
        return Text("files only")
    if package["loaded"]:
        return Text("yes", "green")
    return Text("NO", "bold red") if pi_started else Text("?", "magenta")


def _names(names: list[str], *, verbose: bool) -> str:
    if verbose or len(names) <= NAMES_SHOWN:
        return ", ".join(names) or "-"
    return f"{', '.join(names[:NAMES_SHOWN])} and {len(names) - NAMES_SHOWN} more"


def _count(names: list[str], *, verbose: bool) -> str:
    """Gives how many there are. With --verbose, it names them."""
    return str(len(names)) if names and not verbose else _names(names, verbose=verbose)


def _found_table(found: list[dict[str, Any]], *, verbose: bool) -> Table:
    rows = ((each["source"], each["place"], each["state"], _names(each["tools"], verbose=verbose)) for each in found)
    return text_table(("Also found", "Place", "State", "Tools"), rows)


def write_junit(file: Path, fields: dict[str, Any]) -> None:
    """Writes the checks as JUnit XML, with one suite for each host."""
    root = ElementTree.Element("testsuites")
    for each in fields.get("hosts") or [{**fields, "name": "pibox"}]:
        _add_suite(root, each["name"], each.get("checks") or _unasked(each["error"]["message"]))
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _add_suite(root: ElementTree.Element, name: str, checks: list[dict[str, str]]) -> None:
    counts = Counter(check["status"] for check in checks)
    totals = {"tests": len(checks), "failures": counts["fail"], "errors": counts["unknown"], "skipped": counts["skip"]}
    suite = ElementTree.SubElement(root, "testsuite", {"name": name, **{key: str(n) for key, n in totals.items()}})
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check["id"], name=printable(check["subject"]))
        message = printable(check["message"])
        if tag := JUNIT_TAGS.get(check["status"]):
            ElementTree.SubElement(case, tag, message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {message}"

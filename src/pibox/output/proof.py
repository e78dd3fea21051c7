"""Verify's findings as tables, JSON and JUnit."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from pibox.errors import PiboxError
from pibox.output.console import Result, printable
from pibox.output.tables import plain_table, rendered, text_table
from pibox.proof import Proof

COLOURS = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim", "unknown": "magenta"}
JUNIT_TAGS = {"fail": "failure", "unknown": "error", "skip": "skipped"}


def proved(prove: Callable[[], Proof]) -> Result:
    try:
        return proof_result(prove())
    except PiboxError as error:
        return with_checks(Result(error=error))


def with_checks(result: Result) -> Result:
    """Where nothing could be asked, that is the one check."""
    unasked = _unasked(result.error.message if result.error else "")
    return result._replace(fields={"checks": unasked, "packages": [], "found": [], **(result.fields or {})})


def _unasked(message: str) -> list[dict[str, str]]:
    return [{"id": "box.answers", "subject": "box", "status": "unknown", "message": message}]


def proof_result(proof: Proof) -> Result:
    parts: list[RenderableType] = (
        [_package_table(proof.packages, started=proof.tools is not None), ""] if proof.packages else []
    )
    parts += [_found_table(proof.found), ""] if proof.found else []
    for check in proof.checks:
        if check["status"] != "pass" or check["id"] == "config.custom":
            words = printable(f" {check['subject']} ({check['id']}): {check['message']}")
            parts.append(Text.assemble((check["status"].upper(), COLOURS[check["status"]]), words))
    counts = Counter(check["status"] for check in proof.checks)
    totals = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
    summary = f"{len(proof.checks)} checks: {totals}"
    fields = {"checks": proof.checks, "packages": proof.packages, "found": proof.found}
    return Result(rendered(*parts, summary), fields, proof.failure(), summary=f"{summary}.")


def _package_table(packages: list[dict[str, Any]], *, started: bool) -> Table:
    table = plain_table("Package", "Loaded", "Tools", "Commands", "Skills", max_width=36)
    for package in packages:
        tools = [f"{tool} (inactive)" if tool in package["inactive_tools"] else tool for tool in package["tools"]]
        cells = [tools, [f"/{command}" for command in package["commands"]], package["skills"]]
        loaded = (
            Text("yes", "green") if package["loaded"] else Text("NO", "bold red") if started else Text("?", "magenta")
        )
        loaded = loaded if package["registered"] else Text("files only")
        name = Text(printable(f"{package['name']} {package['version'] or ''}".strip()))
        table.add_row(name, loaded, *(Text(printable(", ".join(cell)) or "-") for cell in cells))
    return table


def _found_table(found: list[dict[str, Any]]) -> Table:
    rows = ((item["source"], item["place"], item["state"], ", ".join(item["tools"]) or "-") for item in found)
    return text_table(("Also found", "Place", "State", "Tools"), rows)


def write_junit(file: Path, fields: dict[str, Any]) -> None:
    """A suite for each host, where there are several."""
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

"""Verify's findings as tables, JSON and JUnit."""

import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pibox.output.console import Result, printable
from pibox.verify import Proof

COLOURS = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim", "unknown": "magenta"}
JUNIT_TAGS = {"fail": "failure", "unknown": "error", "skip": "skipped"}


def proof_result(proof: Proof) -> Result:
    # Off a terminal nothing is wrapped, so that grep finds a name beside its package.
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        if proof.packages:
            console.print(_package_table(proof.packages), "")
        for check in proof.checks:
            if check["status"] != "pass" or check["id"] == "config.custom":
                words = printable(f" {check['subject']} ({check['id']}): {check['message']}")
                console.print(Text.assemble((check["status"].upper(), COLOURS[check["status"]]), words), soft_wrap=True)
        counts = Counter(check["status"] for check in proof.checks)
        totals = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
        console.print(f"{len(proof.checks)} checks: {totals}")
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    return Result(text, {"checks": proof.checks, "packages": proof.packages}, proof.failure())


def _package_table(packages: list[dict[str, Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Package", "Loaded", "Tools", "Commands", "Skills"):
        table.add_column(heading, overflow="fold", max_width=36)
    for package in packages:
        tools = [f"{tool} (inactive)" if tool in package["inactive_tools"] else tool for tool in package["tools"]]
        cells = [tools, [f"/{command}" for command in package["commands"]], package["skills"]]
        loaded = Text("yes", "green") if package["loaded"] else Text("NO", "bold red")
        name = Text(printable(f"{package['name']} {package['version'] or ''}".strip()))
        table.add_row(name, loaded, *(Text(printable(", ".join(cell)) or "-") for cell in cells))
    return table


def write_junit(file: Path, checks: list[dict[str, str]]) -> None:
    counts = Counter(check["status"] for check in checks)
    totals = {"tests": len(checks), "failures": counts["fail"], "errors": counts["unknown"], "skipped": counts["skip"]}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "pibox", **{key: str(n) for key, n in totals.items()}})
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check["id"], name=printable(check["subject"]))
        message = printable(check["message"])
        if tag := JUNIT_TAGS.get(check["status"]):
            ElementTree.SubElement(case, tag, message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {message}"
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)

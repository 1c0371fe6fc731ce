"""Parity in a CI job: the baseline of known faults, so that it fails on new ones alone, and the JUnit file."""

from collections import defaultdict
from collections.abc import Iterable, Set
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import msgspec

from experiments.parity.results import Cell, Matrix
from experiments.parity.user_cases import read_document
from swarm.text import printable
from swarm.validation import convert

JUNIT_FILE = "junit.xml"
_NOT_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


class KnownFault(msgspec.Struct, frozen=True, order=True, forbid_unknown_fields=True):
    """It names no engine, so that one release's baseline can judge the next."""

    dialect: str
    api: str
    case: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} in {self.case} ({self.dialect}, {self.api})"


class _BaselineFile(msgspec.Struct, forbid_unknown_fields=True):
    fault: list[KnownFault] = []


def faults_of(cells: Iterable[Cell]) -> set[KnownFault]:
    return {KnownFault(cell.dialect, cell.api, cell.case, kind) for cell in cells for kind in cell.faults}


def mended(baseline: set[KnownFault], matrix: Matrix) -> set[KnownFault]:
    """Known faults whose cases were played, and no longer show them."""
    played = {(cell.dialect, cell.api, cell.case) for cell in matrix.cells if cell.status in ("pass", "fail")}
    return {fault for fault in baseline - faults_of(matrix.cells) if (fault.dialect, fault.api, fault.case) in played}


def read_baseline(path: Path) -> set[KnownFault]:
    """Read what `write_baseline` wrote, or an earlier run's parity.json."""
    document = read_document(path)
    if isinstance(document, dict) and "cells" in document:
        return faults_of(convert(document, Matrix, str(path)).cells)
    return set(convert(document, _BaselineFile, str(path)).fault)


def write_baseline(faults: set[KnownFault], path: Path) -> None:
    """One fault a line, so that a change reads well in a diff. It is TOML unless the name ends in .json."""
    if path.suffix.lower() == ".json":
        path.write_bytes(msgspec.json.format(msgspec.json.encode(_BaselineFile(sorted(faults)))) + b"\n")
        return
    lines = [f"  {{ {', '.join(_toml_pairs(fault))} }}," for fault in sorted(faults)]
    path.write_text("\n".join(["fault = [", *lines, "]\n"]), encoding="utf-8")


def _toml_pairs(fault: KnownFault) -> Iterable[str]:
    for key, value in msgspec.structs.asdict(fault).items():
        # A JSON string is a TOML string, but for this one character.
        yield f"{key} = {msgspec.json.encode(value).decode()}".replace("\x7f", r"\u007f")


def write_junit(matrix: Matrix, path: Path, baseline: Set[KnownFault] | None = None) -> None:
    """A suite for each engine and dialect, and a test for each cell.

    A cell whose faults are all in the baseline is skipped. Without a baseline, so is one that was not played.
    """
    root = Element("testsuites", name="swarm parity")
    by_suite: defaultdict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in matrix.cells:
        by_suite[cell.engine, cell.dialect].append(cell)
    seconds = {(each.engine, each.dialect): each.seconds for each in matrix.passes}
    for key, cells in by_suite.items():
        suite = _add(root, "testsuite", name=" ".join(key), time=str(seconds.get(key, 0)))
        for cell in cells:
            _add_cell(suite, cell, baseline)
    if matrix.errors:
        suite = _add(root, "testsuite", name="engines")
        for number, error in enumerate(matrix.errors, 1):
            test = _add(suite, "testcase", classname="engines", name=f"start {number}")
            _add(test, "error", error, message=error.partition("\n")[0])
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(count, str(len(list(element.iter(tag)))))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_cell(suite: Element, cell: Cell, baseline: Set[KnownFault] | None) -> None:
    test = _add(suite, "testcase", classname=f"{cell.engine}.{cell.dialect}.{cell.api}", name=cell.case)
    new = sorted(fault.kind for fault in faults_of([cell]) if fault not in (baseline or ()))
    if new and (cell.failures or baseline is not None):
        details = (f"{each.kind}: {each.detail}\n{each.command}" for each in cell.failures if each.kind in new)
        _add(test, "failure", "\n\n".join(details), type=new[0], message=f"{', '.join(new)} ({cell.summary})")
    elif cell.faults:
        _add(test, "skipped", message=("" if new else "in the baseline: ") + ", ".join(sorted(cell.faults)))


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: _inert(value) for name, value in attributes.items()})
    element.text = _inert(text)
    return element


def _inert(text: str) -> str:
    return printable(text).translate(_NOT_XML)

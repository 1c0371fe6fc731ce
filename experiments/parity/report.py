"""Write a parity run's folder: the JSON, the HTML page, and the commands that repeat each failure."""

import shlex
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec

from experiments.parity.cases import Case
from experiments.parity.compare import KIND_MEANINGS
from experiments.parity.results import Cell, CellFailure, Matrix
from experiments.parity.runner import ParitySettings
from experiments.parity.user_cases import CaseFile
from swarm.flags import as_flags, command_line
from swarm.record.private import private_folder, write_private
from swarm.text import printable

PAGE = "parity.html"
_LONGEST_INLINE = 600


def write_report(matrix: Matrix, settings: ParitySettings, folder: Path) -> None:
    """Give each failure its command, and write the files."""
    private_folder(folder)
    failures = [(cell, failure) for cell in matrix.cells for failure in cell.failures]
    for number, (cell, failure) in enumerate(failures, 1):
        words = [*_where(cell, settings), *_what(cell, failure, folder / f"failure-{number}.json")]
        failure.command = command_line(["swarm", "parity", *words])
    write_private(folder / "parity.json", msgspec.json.format(msgspec.json.encode(matrix)))
    write_private(folder / PAGE, render_page(matrix))


def _where(cell: Cell, settings: ParitySettings) -> list[str]:
    model = {name: value or None for name, value in settings.model_options(cell.dialect).items()}
    server = {"fix": list(settings.fixes), "server_flags": shlex.join(settings.server_flags) or None}
    return as_flags({"engine": cell.engine, **model, "api": cell.api, **server})


def _what(cell: Cell, failure: CellFailure, file: Path) -> list[str]:
    """The output goes into the command if it is short and plain, and else into a file."""
    sizes = ["--sizes", failure.sizes or "1"]
    if len(failure.output) <= _LONGEST_INLINE and printable(failure.output) == failure.output:
        return [*sizes, *(["--truncated"] if failure.truncated else []), "--output", failure.output]
    case = Case(name=cell.case, output=failure.output, dialect=cell.dialect, truncated=failure.truncated)
    write_private(file, msgspec.json.encode(CaseFile([case])))
    return [*sizes, "--cases", str(file)]


def render_page(matrix: Matrix) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["printable"] = printable
    template = environment.from_string(files("experiments.parity").joinpath("page.html.jinja").read_text("utf-8"))
    anchors = {id(cell): f"cell-{number}" for number, cell in enumerate(matrix.cells)}
    kinds = {failure.kind for cell in matrix.cells for failure in cell.failures}
    meanings = {kind: meaning for kind, meaning in KIND_MEANINGS.items() if kind in kinds}
    return template.render(matrix=matrix, anchor=lambda cell: anchors[id(cell)], meanings=meanings)

"""Write the findings of an experiment or a recording."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import msgspec
from jinja2 import Environment
from markdown_it import MarkdownIt

from analysis.export import write_export
from analysis.plot_style import as_png
from analysis.plots import DESCRIPTIONS, draw
from analysis.report.document import Document, issue_markdown
from analysis.report.findings import Findings, find
from analysis.sources import open_study
from swarm.formats.tokenizer import Decoder
from swarm.record.private import private_folder, write_private


class Report(NamedTuple):
    findings: Findings
    files: list[Path]


def write_report(
    path: Path, out: Path | None = None, *, export: Path | None = None, decoder: Decoder | None = None
) -> Report:
    """Write findings.md, findings.html, findings.json and plots/, by default into `path` itself."""
    study = open_study(path, decoder)
    if export:
        write_export(study, export)
    findings = find(study)
    figures = ((name, draw(name, study, findings.deciding_outcome)) for name in DESCRIPTIONS)
    images = {name: as_png(figure) for name, figure in figures if figure}
    out = out or (path if path.is_dir() else Path(f"{path.stem}-report"))
    private_folder(private_folder(out) / "plots", ["*.png"])
    for name in DESCRIPTIONS:
        (out / "plots" / f"{name}.png").unlink(missing_ok=True)  # An earlier report may have had more plots.
    texts: dict[Path, str | bytes] = {
        out / "findings.md": issue_markdown(findings),
        out / "findings.html": _html_page(findings, images),
        out / "findings.json": msgspec.json.format(msgspec.json.encode(findings)) + b"\n",
    }
    for file, content in (texts | {out / "plots" / f"{name}.png": image for name, image in images.items()}).items():
        write_private(file, content)
    return Report(findings, [*texts, out / "plots", *filter(None, [export])])


def _html_page(findings: Findings, images: Mapping[str, bytes]) -> str:
    """One page that loads nothing and runs nothing. `images` holds each plot as a PNG, by name."""
    text = Document(findings, plots={name: DESCRIPTIONS[name] for name in images}).text()
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "autolink", "reference"])
    tokens = markdown.parse(text)
    for token in (child for parent in tokens for child in parent.children or () if child.type == "image"):
        token.attrSet("src", f"data:image/png;base64,{b64encode(images[str(token.attrGet('src'))]).decode()}")
    template = Environment(autoescape=True).from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(findings=findings, body=markdown.renderer.render(tokens, markdown.options, {}))

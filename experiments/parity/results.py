"""What a parity run finds. These types are the format of parity.json."""

from typing import Literal

import msgspec

from experiments.parity.compare import MismatchKind
from swarm.diagnose import Cause
from swarm.wire.apis import AgentApiName

NOTICE = "The outputs are scripted: the counts show what vLLM does with them, not how often any model writes them."

CellStatus = Literal["pass", "fail", "not available", "forbidden"]
"""`forbidden`: the engine attached a grammar under which no model could write the output."""


class StreamCount(msgspec.Struct):
    tried: int = 0
    failed: int = 0


class Delta(msgspec.Struct):
    text: str
    tokens: int


class CellFailure(msgspec.Struct, kw_only=True):
    """One kind of fault in one cell, at its smallest."""

    kind: MismatchKind
    cause: Cause
    count: int
    """The cell's requests that showed it."""
    output: str
    truncated: bool
    sizes: str | None
    """The grouping, as --sizes takes it. None: the unary reply has the fault."""
    deltas: list[Delta]
    """Empty for a long output or a unary reply. The end token has no text."""
    detail: str
    received: str
    command: str = ""


class Cell(msgspec.Struct, kw_only=True):
    """One case on one engine, API and dialect."""

    engine: str
    """As --engine takes it."""
    version: str
    api: AgentApiName
    dialect: str
    case: str
    status: CellStatus
    tokens: int = 0
    unary: MismatchKind | None = None
    """`ok`, or the fault of the unary reply."""
    streamed: StreamCount = msgspec.field(default_factory=StreamCount)
    groupings: dict[str, StreamCount] = {}
    """By family. A grouping can be in two."""
    possible_placements: int = 0
    unlike_unary: int = 0
    """Streams that differ from the unary reply, whichever of the two is right."""
    sizes_confirmed: int | None = None
    """Streams that showed exactly the sizes asked for. None where the API or a fix hides them."""
    failures: list[CellFailure] = []

    @property
    def faults(self) -> set[str]:
        """The kinds of its failures. That it could not be played counts as one."""
        return {failure.kind for failure in self.failures} if self.status in ("pass", "fail") else {self.status}

    @property
    def summary(self) -> str:
        """The cell as the matrix shows it: failed streams of all, and `u` if the unary reply fails."""
        if self.status != "fail":
            return {"pass": "ok", "not available": "n/a"}.get(self.status, self.status)
        return f"{self.streamed.failed}/{self.streamed.tried}" + ("" if self.unary == "ok" else " u")


class Pass(msgspec.Struct, kw_only=True):
    """The time that one engine and dialect took, after the engine's start."""

    engine: str
    dialect: str
    requests: int
    seconds: float
    setup: str = ""
    """The parsers, the vocabulary and the template, in words. Empty for a lab that was already running."""


class ReleaseChange(msgspec.Struct, kw_only=True):
    """The release in which one fault of one case goes or comes, as a bisection found it."""

    api: AgentApiName
    dialect: str
    case: str
    fault: str | None = None
    """A kind of fault, or `not available`. None if both ends of the range give the same result."""
    appears: bool = False
    last_unchanged: str | None = None
    first_changed: str | None = None
    before: str
    """All of the case's faults in `last_unchanged`, or `pass`."""
    after: str | None = None
    untested: list[str] = []
    """Releases between the two on which the lab did not start."""

    @property
    def sentence(self) -> str:
        where = f"{self.case} ({self.dialect}, {self.api})"
        if self.fault is None:
            return f"{where} is the same at both ends: {self.before}."
        doubt = f" Or in {', '.join(self.untested)}, on which the lab did not start." if self.untested else ""
        return (
            f"{where}: `{self.fault}` {'appears' if self.appears else 'is gone'} in {self.first_changed} "
            f"({self.last_unchanged}: {self.before}; {self.first_changed}: {self.after}).{doubt}"
        )


class Matrix(msgspec.Struct, kw_only=True):
    """A whole run."""

    format: int = 1
    notice: str = NOTICE
    seed: int = 0
    fixes: list[str] = []
    cells: list[Cell] = []
    passes: list[Pass] = []
    changes: list[ReleaseChange] = []
    errors: list[str] = []
    """Engines that could not be run."""

    def grid(self, dialect: str) -> tuple[list[tuple[str, AgentApiName]], dict[str, list[Cell | None]]]:
        """One dialect's columns, each an engine and an API, and its row for each case."""
        cells = {(cell.case, cell.engine, cell.api): cell for cell in self.cells if cell.dialect == dialect}
        columns = list(dict.fromkeys((engine, api) for _, engine, api in cells))
        return columns, {case: [cells.get((case, *column)) for column in columns] for case, _, _ in cells}

    def setup(self, dialect: str) -> str:
        return next((each.setup for each in self.passes if each.dialect == dialect and each.setup), "")

    @property
    def dialects(self) -> list[str]:
        return list(dict.fromkeys(cell.dialect for cell in self.cells))

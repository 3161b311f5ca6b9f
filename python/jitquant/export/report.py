"""What `export_for_mobile` returns."""

import dataclasses

from ..reports.presentation import Bars, Presentable, Table


@dataclasses.dataclass
class Change:
    """A way in which the file differs from the model. With no layers, it concerns the whole."""

    what: str
    layers: list[str]


@dataclasses.dataclass
class Check:
    """The file's output tensors beside the model's, on the example inputs."""

    is_exact: bool
    # Of the worst float output.
    sqnr_db: float | None

    def __str__(self) -> str:
        if self.is_exact:
            return "the same results as the model"
        return (
            "mostly the model's results"
            if self.sqnr_db is None
            else f"{self.sqnr_db:.1f} dB against the model"
        )


@dataclasses.dataclass(repr=False)
class ExportReport(Presentable):
    """The file that was written, the operators that it needs, and how it differs from the model."""

    path: str
    ops: str
    bytes: int
    operators_path: str
    operators: list[str]
    # None without example inputs, or if they give no tensor that has elements.
    check: Check | None
    changes: list[Change]

    def _title(self) -> str:
        return "Mobile export"

    def _tables(self) -> list[Table]:
        check = str(self.check or "loaded, but not checked: no example outputs")
        summary = Table(
            self._title(),
            {"file": None, "ops": None, "MB": ".2f", "operator list": None, "check": None},
            [(self.path, self.ops, self.bytes / 1e6, self.operators_path, check)],
        )
        rows = [(x.what, len(x.layers) or None, next(iter(x.layers), None)) for x in self.changes]
        changes = Table("Changes", {"change": None, "layers": "d", "first": None}, rows)
        return [summary, changes] if rows else [summary]

    def _plots(self) -> list[Bars]:
        return []

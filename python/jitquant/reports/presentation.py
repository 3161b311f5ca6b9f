"""Shows a result as text, as data and as a page. The libraries for that are imported on first use."""

import abc
import dataclasses
import importlib.resources
import io
import math
import os
from typing import Any, NamedTuple

from ..files import atomic_path


class Table(NamedTuple):
    title: str
    # A column's title, with the format of its numbers if it holds any.
    columns: dict[str, str | None]
    rows: list[tuple[Any, ...]]

    def cells(self) -> list[list[str]]:
        def text(value: Any, style: str | None) -> str:
            return "" if value is None else format(value, style or "")

        return [[text(*pair) for pair in zip(row, self.columns.values(), strict=True)] for row in self.rows]


class Bars(NamedTuple):
    """One bar for each layer that has a value."""

    title: str
    labels: list[str]
    values: list[float | None]

    def shown(self) -> list[tuple[str, float]]:
        pairs = zip(self.labels, self.values, strict=True)
        return [(label, value) for label, value in pairs if value is not None and math.isfinite(value)]


def _finite_or_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite_or_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite_or_text(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclasses.dataclass(repr=False)
class Presentable(abc.ABC):
    @abc.abstractmethod
    def _title(self) -> str: ...

    @abc.abstractmethod
    def _tables(self) -> list[Table]: ...

    @abc.abstractmethod
    def _plots(self) -> list[Bars]: ...

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which has no infinity: that is given as the text "inf"."""
        return _finite_or_text(dataclasses.asdict(self))

    def to_html(self) -> str:
        """One page that needs no other file."""
        return self._render(whole_page=True)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the page of `to_html`. A failure leaves an older file as it was."""
        with atomic_path(path) as temporary:
            temporary.write_text(self.to_html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return self._render(whole_page=False)

    def _render(self, whole_page: bool) -> str:
        import jinja2

        source = (
            importlib.resources.files("jitquant.reports").joinpath("page.html").read_text(encoding="utf-8")
        )
        plots = [plot for plot in self._plots() if plot.shown()]
        return jinja2.Template(source, autoescape=True).render(
            title=self._title(), tables=self._tables(), plots=plots, whole_page=whole_page
        )

    def __repr__(self) -> str:
        from rich import box, console, table, text

        # Wide enough that no cell is cut short.
        output = console.Console(file=io.StringIO(), width=400, color_system=None, force_jupyter=False)
        with output.capture() as capture:
            for part in self._tables():
                grid = table.Table(
                    title=part.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
                )
                for name, style in part.columns.items():
                    grid.add_column(name, justify="right" if style is not None else "left")
                for row in part.cells():
                    grid.add_row(*map(text.Text, row))
                output.print(grid)
        return "\n".join(line.rstrip() for line in capture.get().splitlines()).rstrip()

"""One self-contained HTML page about a run: how right the model was, what drifted, and where."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from driftchain.service.monitoring.ranking import Ranking
from driftchain.service.report.figures import Figures
from driftchain.service.report.periods import EVENTS
from driftchain.service.report.tally import Tally
from driftchain.streams.errors import UserError


class Report:
    def __init__(
        self, title: str, notes: Sequence[str] = (), ranking: Ranking | None = None, since: float = -math.inf
    ) -> None:
        """`ranking` is a finer one of the same labels than the tally keeps."""
        self._title, self._notes, self._ranking, self._since = title, notes, ranking, since
        self.tally = Tally()

    @property
    def totals(self) -> Any:
        return self.tally.periods.table("totals").sum(axis=0)

    @property
    def events(self) -> int:
        return int(self.totals[EVENTS])

    def write(self, path: Path) -> None:
        try:
            path.write_text(self.html(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise UserError(f"cannot write the report to {path}: {error.strerror}") from error

    def html(self) -> str:
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        pages.filters |= {"percent": lambda share, digits=1: f"{share:.{digits}%}", "count": "{:,.0f}".format}
        figures = Figures(self.tally, self._ranking, self._since).all()
        return pages.get_template("report.html").render(figures, title=self._title, notes=self._notes)

"""The report's screen of every row for outliers, by a monitor that they cannot sway."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from quadpca._data.inputs import column_names, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.monitor.monitor import Monitor
from quadpca.report import charts, markup
from quadpca.report.verdict import plural

_SHOWN = 10
_MOST_LISTED = 2000  # in a page that a browser still opens at once


@dataclass(frozen=True)
class Screen:
    X: Any  # as the user gave it, with its names
    rows: Rows
    monitor: Monitor
    gross: Array  # the numbers of the rows that its fit set aside
    excess: Array  # each row's higher statistic over its limit; infinite with too few readings

    @classmethod
    def of(
        cls, X: Any, rows: Rows, numbers: Array, groups: Array | None, settings: dict[str, Any]
    ) -> Self:
        """Fit on the rows at `numbers`, which `groups` labels, and judge them all."""
        steps = {name: settings[name] for name in ("snv", "savgol") if name in settings}
        monitor = Monitor(scale=settings.get("scale") or "auto", **steps)
        monitor.fit(rows.take(numbers), groups=groups)
        excess = -np.concatenate(list(rows.map(monitor.score_samples)))
        return cls(X, rows, monitor, numbers[monitor.set_aside_], excess)

    @property
    def outliers(self) -> Array:
        """The numbers of the rows over a limit, the furthest first, and the unreadable last."""
        flagged = np.union1d(np.flatnonzero(self.excess > 1), self.gross)
        excess = self.excess[flagged]
        return flagged[np.argsort(np.where(np.isfinite(excess), -excess, 0), kind="stable")]

    def name(self, row: int) -> str:
        ids = row_labels(self.X)
        return f"row {row}" if ids is None else f"{ids[row]} (row {row})"

    def sections(self, other: Array | None) -> list[str]:
        source, outliers = self.rows.source, self.outliers
        parts = [markup.section("Outliers", self._summary())]
        if len(outliers):
            parts.append(self._table(outliers[:_SHOWN]))
        if len(outliers) > _SHOWN:
            listed = outliers[_SHOWN:_MOST_LISTED]
            more = f"The next {len(listed):,}"
            if len(outliers) > _MOST_LISTED:
                more += " (`quadpca check` writes out every row)"
            parts.append(markup.folded(more, self._table(listed)))
        parts += [
            markup.section(
                "T² and SPE, row by row",
                "A high T² means unusual scores. A high SPE, the squared prediction error, means "
                "that the row does not fit the model.",
                charts.statistics_over_time(self.monitor, source, charts.row_times(self.X)),
            ),
            markup.section(
                "T² against SPE",
                "Familiar rows are below and to the left of the limits.",
                charts.control_chart(self.monitor, source, other),
            ),
        ]
        return [*parts, self._contributions()]

    def _contributions(self) -> str:
        row = int(np.argmax(np.where(np.isfinite(self.excess), self.excess, 0)))
        values = self.rows.take(np.array([row]))
        names = column_names(self.X)
        figure = charts.contributions(self.monitor, values, label=self.name(row), columns=names)
        text = "How far correcting each column alone would bring the strangest row back."
        return markup.section("Contributions", text, figure)

    def _summary(self) -> str:
        monitor, n = self.monitor, self.rows.n
        model = plural(monitor.n_components_, "component")
        model += " of unscaled columns" if monitor.scale_ is None else " of standardised columns"
        if monitor.n_modes_ > 1:
            model += f" in the commonest of {monitor.n_modes_} modes"
        by_chance = round(monitor.false_alarm_rate * n)
        return (
            f"All {n:,} rows were screened by a monitor with {model}. It flags "
            f"{len(self.outliers):,}, where chance alone would flag up to about {by_chance:,}. "
            "Row 0 is the first row of values, below any header."
        )

    def _table(self, numbers: Array) -> str:
        in_order = np.sort(numbers)
        parts = np.nan_to_num(self.monitor.contributions(self.rows.take(in_order)))
        blamed = dict(zip(in_order, parts.argmax(axis=1), strict=True))
        ids, names = row_labels(self.X), column_names(self.X)

        def line(row: int) -> list[object]:
            found = ["", "", "too few readings"]
            if np.isfinite(self.excess[row]):
                column = f"column {blamed[row]}" if names is None else names[blamed[row]]
                three_digits = float(f"{self.excess[row]:.3g}")
                found = [f"{three_digits:,g}", column, "gross" * (row in self.gross)]
            return [row, *found] if ids is None else [ids[row], row, *found]

        header = ["row", "times its limit", "most to blame", ""]
        if ids is not None:
            header.insert(0, getattr(self.X, "id_name", None) or "id")
        return markup.table(header, map(line, numbers))

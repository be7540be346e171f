"""The report's search for outliers, by a robust monitor that they cannot sway."""

from typing import Any

import numpy as np

from quadpca._data.inputs import column_names, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.files.vectors import Vectors
from quadpca.monitor.column_statistics import centred, mean_squares
from quadpca.monitor.monitor import Monitor
from quadpca.report import charts, markup
from quadpca.report.canvas import plural
from quadpca.report.monitored import MonitoredModel

_SHOWN = 10  # lines of a table, before the rest is folded away
_MOST_LISTED = 2000  # with longer tables, a browser would be slow to open the page


class OutlierScreen:
    """A monitor's verdict on every row of the data, and the sections of the page that show it."""

    def __init__(
        self, X: Any, rows: Rows, numbers: Array, groups: Array | None, settings: dict[str, Any]
    ) -> None:
        """Fit a monitor on the rows at `numbers`, which `groups` labels, and judge every row."""
        self.X, self.rows = X, rows  # X is as the user gave it, with its names
        steps = {name: settings[name] for name in ("scale", "snv", "savgol") if name in settings}
        # The rows of a sample are not neighbours, so their holds say nothing of the whole file's.
        self.monitor = monitor = Monitor(detect_stuck=len(numbers) == rows.n, **steps)
        self._monitored = MonitoredModel(monitor.fit(rows.take(numbers), groups=groups))
        # The rows that the monitor's fit left out, and why
        reasons = self._monitored.set_aside_reasons(column_names(X))
        self.set_aside = dict(zip(numbers[monitor.set_aside_].tolist(), reasons, strict=True))
        source: Any = rows.source
        self.excess = monitor.excess(source)  # infinite for a row with too few readings

    @property
    def outliers(self) -> Array:
        """The numbers of the rows that raise an alarm or were set aside.

        The highest excess comes first, and rows with too few readings come last.
        """
        flagged = np.union1d(np.flatnonzero(self.excess > 1), np.array(list(self.set_aside), int))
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
                "Row by row",
                "A high T² means unusual scores. A high SPE, the squared prediction error, means "
                "that the row does not fit the model. The last panel decides: each sensor has "
                "limits of its own, and it shows the one that a row exceeds most.",
                charts.statistics_over_time(self.monitor, source, charts.row_times(self.X)),
            ),
            markup.section(
                "T² against SPE",
                "One sensor can raise an alarm in a row whose T² and SPE are both ordinary.",
                charts.control_chart(self.monitor, source, other),
            ),
        ]
        return [*parts, self._contributions(), *self._smallest_faults()]

    def _contributions(self) -> str:
        row = int(np.argmax(np.where(np.isfinite(self.excess), self.excess, 0)))
        names, source = column_names(self.X), self.rows.source
        figure = charts.contributions(self.monitor, source, row, "alarm", self.name(row), names)
        text = "Each column's share of the blame for the strangest row."
        return markup.section("Contributions", text, figure)

    def _smallest_faults(self) -> list[str]:
        """The table of smallest faults, also as multiples of familiar rows' deviations."""
        faults = self.monitor.smallest_faults_
        familiar = np.flatnonzero(self.excess <= 1)
        sample = self.rows.take(familiar[:: len(familiar) // _MOST_LISTED + 1])
        variances = mean_squares(centred(self._monitored.windows(sample).read()))
        deviations = self._monitored.detector.widen(np.sqrt(variances))
        ratios = np.divide(faults, deviations, out=np.zeros_like(faults), where=deviations > 0)
        names = column_names(self.X) or [f"column {j}" for j in range(len(faults))]
        lines = [
            (names[j], _three_digits(faults[j]), f"{ratios[j]:.2g}" if ratios[j] else "constant")
            for j in np.argsort(-ratios, kind="stable")
            if np.isfinite(faults[j])
        ]
        header = "column", "smallest fault", "in standard deviations"
        text = (
            "How far each column alone would have to jump to raise an alarm, after any "
            "preprocessing. The least closely watched come first."
        )
        parts = [markup.section("The smallest faults that show", text)]
        parts.append(markup.table(header, lines[: 2 * _SHOWN]))
        if others := lines[2 * _SHOWN : _MOST_LISTED]:
            parts.append(markup.folded(f"The next {len(others):,}", markup.table(header, others)))
        return parts

    def _summary(self) -> str:
        monitor, n = self.monitor, self.rows.n
        modes = f" of {monitor.n_modes_} operating modes" if monitor.n_modes_ > 1 else ""
        unread = np.sum(np.isinf(self.excess))
        alarms = np.sum(self.excess > 1) - unread
        text = (
            f"All {n:,} rows were screened by a monitor{modes}. It raises {plural(alarms, 'alarm')}"
            f", where chance alone would raise up to about {monitor.false_alarm_rate * n:,.0f}."
        )
        if len(self.set_aside):
            text += " Rows that it set aside can raise more, and may be rare rather than wrong."
        if unread:
            text += f" It cannot judge {plural(unread, 'row')} with too few readings."
        if quiet := len(self.outliers) - alarms - unread:
            text += f" Also listed: {plural(quiet, 'row')} that it set aside, with no alarm."
        return f"{text} Row 0 is the first row of values, below any header."

    def _table(self, numbers: Array) -> str:
        parts = np.nan_to_num(self._monitored.contributions(self.rows.source, numbers))
        blamed = dict(zip(numbers, parts.argmax(axis=1), strict=True))
        ids, names = row_labels(self.X), column_names(self.X)

        def line(row: int) -> list[object]:
            cells = ["", "", "too few readings"]
            if np.isfinite(self.excess[row]):
                column = f"column {blamed[row]}" if names is None else names[blamed[row]]
                cells = [_three_digits(self.excess[row]), column, self.set_aside.get(row, "")]
            return [row, *cells] if ids is None else [ids[row], row, *cells]

        header = ["row", "times its limit", "most to blame", "set aside because"]
        if ids is not None:
            header.insert(0, (isinstance(self.X, Vectors) and self.X.id_name) or "id")
        return markup.table(header, map(line, numbers))


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"

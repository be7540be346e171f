"""The report's HTML. Every text is escaped here, and the page loads and runs nothing."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape

from quadpca.report.canvas import Figure

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 52rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2.2rem } img { width: 100% }
#verdict { background: #eef5fc; border-left: 4px solid #0b6bcb; padding: .8rem 1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .2rem .6rem; border-bottom: 1px solid #e5e7eb }
th:first-child, td:first-child { text-align: left }
.notice { background: #fdf3ec; border-left: 4px solid #c2410c; padding: .8rem 1rem }
summary { margin: .6rem 0; cursor: pointer }
</style>
"""


def opening(title: str, verdict: str) -> str:
    """The start of the page, down to the verdict."""
    title = escape(title)
    return f'{_HEAD}<title>{title}</title><h1>{title}</h1>\n<p id="verdict">{escape(verdict)}</p>'


def section(heading: str, text: str, figure: Figure | None = None) -> str:
    words = f"<h2>{escape(heading)}</h2><p>{escape(text)}</p>"
    return words if figure is None else words + _picture(figure, heading)


def notice(text: str) -> str:
    return f'<p class="notice">{escape(text)}</p>'


def folded(summary: str, html: str) -> str:
    """Hide `html`, which is escaped already, until the reader clicks on the summary."""
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _picture(figure: Figure, description: str) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the font lacks some alphabets
        figure.savefig(image, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'

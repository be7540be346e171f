"""What every subcommand has: --json, progress bars, and errors without tracebacks."""

import glob
import json
import math
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from quadpca._data.progress import watched_by

PATH = click.Path(path_type=Path)
output_option = click.option("-o", "--output", type=PATH, required=True, help="Where to write.")


@dataclass(frozen=True)
class Answer:
    """What a command prints: `facts` with --json, and otherwise `text`.

    Without `text`, the facts are listed one to a line. A function is called only if it is needed.
    """

    facts: dict[str, Any]
    text: str | Callable[[], str] | None = None
    exit_code: int = 0


def command(name: str) -> Callable[[Callable[..., Answer]], click.Command]:
    """Make a subcommand of a function that returns an `Answer`."""

    def decorate(function: Callable[..., Answer]) -> click.Command:
        @wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            try:
                with watched_by(_progress_bar), _clean_exit_on_sigterm():
                    answer = function(**options)
            except (ValueError, OSError, MemoryError, ImportError) as error:
                raise click.ClickException(with_options(str(error))) from None
            if as_json:
                click.echo(json.dumps(for_json(answer.facts), default=str))
            else:
                text = answer.text() if callable(answer.text) else answer.text
                click.echo(text or listing(answer.facts))
            click.get_current_context().exit(answer.exit_code)

        with_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
        return click.command(name)(with_json(run))

    return decorate


def with_options(message: str) -> str:
    """Rewrite a library's message for the command: `header=False` becomes --no-header."""
    parameters = click.get_current_context().command.params
    options = {each.name: each for each in parameters if isinstance(each, click.Option)}

    def as_option(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if (name, value) == ("id_column", "False"):
            name, value = "no_id", "True"
        if name not in options:
            return match[0]
        option = options[name]
        if value == "False" and option.secondary_opts:
            return option.secondary_opts[-1]
        return option.opts[-1] if value in (None, "True") else f"{option.opts[-1]} {value}"

    return re.sub(r"`(?P<name>\w+)(=(?P<value>[^`]+))?`", as_option, message)


def protect_inputs(output: Path, *inputs: Path | str | None) -> None:
    """Refuse, before any work, an output that would destroy an input or cannot be written."""
    from quadpca.files.locations import as_path

    target = output.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {output}: its folder does not exist. Create it first.")
    if not output.exists():
        return
    # If a folder is an input, so are its files, also those in partitions such as lang=de/.
    folder = next(parent for parent in target.parents if "=" not in parent.name)
    for source in map(as_path, map(str, filter(None, inputs))):
        for path in filter(Path.exists, map(Path, [source, *glob.glob(source, recursive=True)])):
            if any(map(path.samefile, (output, target.parent, folder))):
                raise ValueError(
                    f"Writing {output} would overwrite an input. Choose another --output."
                )


def was_given(name: str) -> bool:
    """Whether the user gave the option, even with its default value."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def refuse_options(names: Iterable[str], when: str) -> None:
    """Stop if any of these options was given, since it would be ignored. `when` says why."""
    for option in click.get_current_context().command.params:
        if option.name in names and was_given(option.name):
            raise click.UsageError(f"{option.opts[-1]} does not apply {when}.")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The rows as text in aligned columns. The first is flush left, and the others flush right."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )


def listing(facts: dict[str, Any]) -> str:
    """The facts as text, one to a line."""
    width = max(map(len, facts))
    lines = (f"{key.replace('_', ' '):{width}}  {_cell(value)}" for key, value in facts.items())
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")
    if type(value) is int:
        return f"{value:,}"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else repr(text)  # an id may hold a terminal's escape codes


def for_json(value: Any) -> Any:
    """The value with None in place of each NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _progress_bar(items: Iterable[Any], label: str, total: int) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, disable=None, delay=0.3)


@contextmanager
def _clean_exit_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that a half-written file is removed."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

"""`quadpca info`: describe a model, an index, a codes file or a data file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quadpca.cli._index_facts import index_facts
from quadpca.cli._model_facts import model_facts
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import Answer, command, listing

if TYPE_CHECKING:
    from quadpca.files.vectors import Vectors

_LISTED_LINES = 8  # if more lines have one role, they are only counted


@command("info")
@click.argument("path")
@click.option("--verify", is_flag=True, help="Read all of an index, and name what is damaged.")
@reads_data
def run(path: str, verify: bool, read: Reader) -> Answer:
    """Describe a model, an index, a codes file, or how a data file is read."""
    facts = describe(path, read, verify)
    return Answer(facts, _for_people(facts), exit_code=1 if facts.get("damaged") else 0)


def describe(path: str, read: Reader | None = None, verify: bool = False) -> dict[str, Any]:
    """The facts of whatever is at `path`. Only a data file needs `read`."""
    from quadpca._format.model_file import is_model
    from quadpca.files.codes import open_npy_codes

    if (Path(path) / "manifest.json").is_file():
        return {"path": path, **index_facts(Path(path), verify)}
    if is_model(path):
        return {"path": path, **model_facts(path), "file_bytes": Path(path).stat().st_size}
    if Path(path).is_file() and (codes := open_npy_codes(Path(path))):
        facts = {"kind": "codes", "rows": codes.values.shape[0], "model": codes.model}
        return {"path": path, **facts, "file_bytes": Path(path).stat().st_size}
    assert read is not None
    return {"path": path, **_data_facts(read(path))}


def _data_facts(vectors: "Vectors") -> dict[str, Any]:
    names = vectors.columns
    facts = {
        "kind": "data",
        "rows": len(vectors),
        "columns": vectors.shape[1],
        "type": vectors.dtype.name,
        "names": names and (names if len(names) < 7 else [*names[:3], "…", *names[-2:]]),
        "id_column": vectors.id_name,
        "left_out": list(vectors.ignored) or None,
    }
    if vectors.metric:
        facts["metric"] = vectors.metric
    if plan := vectors.plan:
        if plan.delimiter:
            facts |= {"delimiter": plan.delimiter, "decimal": plan.decimal}
        facts |= {"roles": dict(zip(plan.columns, plan.roles, strict=True)), "lines": plan.lines}
    return facts


def _for_people(facts: dict[str, Any]) -> str:
    """The facts as text. Special lines are listed by role, and the columns' roles are left out,
    since the other facts imply them."""
    brief = {name: fact for name, fact in facts.items() if name not in ("roles", "lines")}
    files = list(facts.get("lines", {}).values())
    for role in dict.fromkeys(role for lines in files for role in lines):
        numbers = [number for lines in files for number in lines.get(role, ())]
        is_short = len(files) == 1 and len(numbers) <= _LISTED_LINES
        brief[f"{role} lines"] = (
            ", ".join(map(str, numbers)) if is_short else f"{len(numbers):,} of them"
        )
    return listing(brief)

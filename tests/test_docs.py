"""The manual's code runs, and prints what the manual says that it prints."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_runs_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = (ROOT / page).read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(python|pycon)\n(.*?)```", text, re.S):
        if language == "python":
            exec(block, names)
            continue
        test = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert not doctest.DocTestRunner(optionflags=flags).run(test, clear_globs=False).failed
        names = test.globs
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (ROOT / page).parent.joinpath(link).exists()] == []

from importlib.util import find_spec

import pytest

collect_ignore = [] if find_spec("torch") else ["src/quadpca/quadratic/torch_module.py"]


@pytest.fixture(autouse=True)
def _docstring_examples_run_in_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))

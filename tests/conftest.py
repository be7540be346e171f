import json

import pytest
from click.testing import CliRunner
from hypothesis import settings

from quadpca.cli import main

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command line in a scratch folder. Gives its JSON, or its error if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False, as_json=True, exit_code=0):
        arguments = line.split() + ["--json"] * as_json
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        if fails:
            assert result.exit_code in (1, 2), result.output
            return result.stderr
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if as_json else result.stdout

    return run

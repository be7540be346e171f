import ast
import shutil
import subprocess
import sys
from pathlib import Path

import quadpca
from quadpca._simd.compiling import kernel

KERNEL = """
from quadpca._simd.answer import answer
from quadpca._simd.compiling import kernel
from quadpca._simd.vectors import count_bits

@kernel
def ask():
    return count_bits(answer())
"""
HELPER = """
from quadpca._simd.compiling import inline

@inline
def answer():
    return {}
"""


def test_a_changed_helper_is_compiled_again_and_that_is_said(tmp_path):
    package = tmp_path / "quadpca"
    shutil.copytree(Path(quadpca.__file__).parent / "_simd", package / "_simd")
    (package / "__init__.py").touch()
    (package / "asking.py").write_text(KERNEL)

    def run(answer):
        (package / "_simd/answer.py").write_text(HELPER.format(answer))
        command = [sys.executable, "-c", "from quadpca.asking import ask; print(ask())"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return int(done.stdout), "compiling" in done.stderr

    assert [run(1), run(1), run(7)] == [(1, True), (1, False), (3, True)]


def test_a_kernel_runs_where_no_folder_is_writable():
    namespace = {}
    exec("def tripled(x): return 3 * x", namespace)  # Numba has nowhere to cache this either
    assert kernel(namespace["tripled"])(4) == 12


def test_numbas_private_api_is_not_used():
    documented = {"numba", "numba.extending", "numba.core.cgutils"}  # the last in its examples
    used = set()
    for path in Path(quadpca.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("numba"):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                used |= {node.module} if node.module in documented else set(names)
    assert used == documented

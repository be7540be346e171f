import shutil
import subprocess
import sys
from pathlib import Path

import quadpca
from quadpca._simd.compiling import helper, kernel

KERNEL = """
from quadpca._simd.answer import answer
from quadpca._simd.compiling import kernel

@kernel
def ask():
    return answer()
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

    assert [run(1), run(1), run(22)] == [(1, True), (1, False), (22, True)]


def test_a_kernel_shares_no_symbol_with_its_unoptimised_helpers():
    @helper
    def tripled(x):
        return 3 * x

    def call(x):
        return tripled(x) + 1

    compiled = kernel(call)
    compiled._cache.disable()
    assert compiled(4) == 13
    assert "define linkonce_odr" not in compiled.inspect_llvm(compiled.signatures[0])

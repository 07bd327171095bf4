"""Builds the C++ in other ways than `pip install` does, and runs stress.cc on it."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.kernels
SOURCE = Path(__file__).parents[2] / "kernels"
# What stress.cc prints on every processor. It changes only with its cases or the order of a sum.
DIGEST = "80fd9306"
# The emulated set has their shapes, and runs on any x86 processor.
NO_AVX512 = ["-Dcompiles_avx512=OFF", "-Dcompiles_avx512_bf16=OFF"]
ARM = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
ARM += ["-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", "-DCMAKE_EXE_LINKER_FLAGS=-static"]


def run(*command):
    variables = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    ran = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


def build(folder, flags, *options):
    """Warnings are errors."""
    run("cmake", "-S", SOURCE, "-B", folder, f"-DCMAKE_CXX_FLAGS=-Werror {flags}", *options)
    run("cmake", "--build", folder)
    return folder / "stress"


def test_the_library_builds_without_warnings(tmp_path):
    build(tmp_path, "-O3", f"-DPython_EXECUTABLE={sys.executable}")
    assert (tmp_path / "libkernels.so").exists()


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_sanitizers_find_nothing(sanitizers, tmp_path):
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    options = [] if has_avx512 else NO_AVX512
    options = [*NO_AVX512, "-Dcompiles_emulated=OFF"] if sanitizers == "thread" else options
    flags = f"-O1 -fsanitize={sanitizers} -fno-sanitize-recover=all"
    stress = build(tmp_path, flags, "-DTRIMTAB_STRESS=ON", *options)
    # Older sanitizers cannot start where Linux randomises addresses widely.
    assert run("setarch", platform.machine(), "-R", stress).stdout.split() == [DIGEST]


def test_arm_gives_the_same_bits(tmp_path):
    stress = build(tmp_path, "-O3", "-DTRIMTAB_STRESS=ON", *ARM)
    ran = run("qemu-aarch64", "-cpu", "max", stress)
    assert ran.stdout.split() == [DIGEST]
    assert ran.stderr == "neon_bf16 passed\nneon passed\n"

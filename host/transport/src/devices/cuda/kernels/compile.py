#!/usr/bin/env python3
"""Make kernels.ptx from the .cu files, and validate it. No GPU is needed: NVIDIA's tools come from PyPI."""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[5]
TOOLS = ROOT / "target" / "cuda-tools"
PACKAGES = [
    # The oldest compiler of CUDA 12, because a driver reads no PTX that is newer than itself.
    "nvidia-cuda-nvrtc-cu12==12.0.140",
    "nvidia-cuda-nvcc==13.0.88",  # ptxas
    "nvidia-cuda-runtime==13.0.96",  # cuda.h
]
SOURCES = ["kernels.cu", "arithmetic.cu"]
NVRTC_OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17", b"--device-as-default-execution-space"]
VALIDATED_FOR = ["sm_75", "sm_80", "sm_90", "sm_100"]


def install() -> Path:
    """Install the packages, unless they are there, and return their `nvidia` folder."""
    stamp, wanted = TOOLS / "installed.txt", "\n".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(TOOLS, clear=True, with_pip=True)
        pip = [str(TOOLS / "bin" / "pip"), "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, *PACKAGES], check=True)
        stamp.write_text(wanted)
    return next(TOOLS.glob("lib/python*/site-packages/nvidia"))


def compile_to_ptx(nvidia: Path, source: bytes) -> str:
    libraries = nvidia / "cuda_nvrtc" / "lib"
    # NVRTC opens this one by name, and its folder is not on the loader's path.
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    program = ctypes.c_void_p()

    def output(name: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None):
        sys.exit("NVRTC could not start")
    options = (ctypes.c_char_p * len(NVRTC_OPTIONS))(*NVRTC_OPTIONS)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = output("ProgramLog")
    if failed or log.strip():
        sys.exit(f"the kernels do not compile cleanly:\n{log}")
    return output("PTX").rstrip() + "\n"


def validate(nvidia: Path, ptx: str) -> None:
    """Assemble the PTX as a driver would. Spills and local memory are errors, since they would be slow."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "kernels.ptx"
        source.write_text(ptx)
        strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]
        for card in VALIDATED_FOR:
            target = [f"--gpu-name={card}", f"--output-file={scratch}/kernels.cubin"]
            subprocess.run([str(nvidia / "cu13" / "bin" / "ptxas"), *strict, *target, str(source)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; fail if kernels.ptx is stale or the stand-in driver disagrees with cuda.h",
    )
    check = parser.parse_args().check
    nvidia, checked_in = install(), HERE / "kernels.ptx"
    ptx = compile_to_ptx(
        nvidia, b"".join(f'#line 1 "{name}"\n'.encode() + (HERE / name).read_bytes() for name in SOURCES)
    )
    validate(nvidia, ptx)
    if not check:
        checked_in.write_text(ptx)
    elif checked_in.read_text() != ptx:
        sys.exit(f"kernels.ptx is stale: run {Path(__file__).resolve().relative_to(ROOT)}")
    else:
        script = ROOT / "tests" / "stand-in-cuda" / "check-header.sh"
        subprocess.run([str(script), str(nvidia / "cu13" / "include")], check=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{Path(failure.cmd[0]).name} failed with status {failure.returncode}")

"""Runs clang-tidy on each translation unit of a build whose inputs have changed since it last passed.

Usage: python -m ci.tidy CLANG_TIDY BUILD_FOLDER
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ci.nested_braces import tidy_flags

ROOT = Path(__file__).resolve().parents[1]
GCC_ONLY = ("-Winvalid-pch", "-fvect-cost-model", "-fopenmp")


def clang_flags(command: str) -> list[str]:
    """GCC's command line without its precompiled header, which Clang cannot read, and with its standard library."""
    compiler, *words = shlex.split(re.sub(r" -include \S+| -o \S+ -c \S+$", "", command))
    prefix = Path(compiler).parents[1]
    (gcc,) = prefix.glob("lib/gcc/x86_64-conda-linux-gnu/*.*")
    return [
        *(word for word in words if not word.startswith(GCC_ONLY)),
        f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
        f"-isystem{gcc}/include/c++",
        f"-isystem{gcc}/include/c++/x86_64-conda-linux-gnu",
        "-Wno-unknown-pragmas",
    ]


def with_own_includes(source: Path) -> list[Path]:
    found = [source]
    for path in found:
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            places = {(folder / name).resolve() for folder in (ROOT, ROOT / "src", path.parent)}
            found += sorted(place for place in places if place.exists() and place not in found)
    return found


def check(tidy: str, passed: Path, source: Path, flags: list[str]) -> bool:
    command = [tidy, "--quiet", *tidy_flags(), str(source), "--", *flags]
    inputs = [*with_own_includes(source), ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy"]
    digest = hashlib.sha256(repr([command, *(path.read_text() for path in inputs)]).encode())
    stamp = passed / digest.hexdigest()
    if not stamp.exists():
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main() -> int:
    tidy, build = sys.argv[1], Path(sys.argv[2]).resolve()
    passed = build / "tidy"
    passed.mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    # Of the sources that CMake generates, only a folder's unity file includes code of ours.
    commands = {
        source: entry["command"]
        for entry in entries
        if not (source := Path(entry["file"])).is_relative_to(build) or source.parent.name == "Unity"
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check(tidy, passed, source, clang_flags(commands[source])), commands))
    print(f"clang-tidy: {sum(results)} of {len(results)} translation units pass")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Writes packages.tsv and licenses/ for the conda packages that the bundled files come from.

Usage: list_packages.py FOLDER TOOLCHAIN_PREFIX FILE...
"""

import functools
import json
import shutil
import sys
from pathlib import Path
from typing import Any

# These leave no file of their own: headers, and what trainer-init links statically.
COMPILED_IN = ("cli11", "cpp-httplib", "nlohmann_json", "libstdcxx-devel_linux-64", "sysroot_linux-64")


@functools.cache
def packages_in(prefix: Path) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]


def owner_of(file: Path) -> dict[str, Any]:
    prefix = next(folder for folder in file.parents if (folder / "conda-meta").is_dir())
    return next(package for package in packages_in(prefix) if str(file.relative_to(prefix)) in package["files"])


def main() -> None:
    folder, toolchain, *files = map(Path, sys.argv[1:])
    bundled = [(owner_of(file), file.name) for file in files]
    bundled += [(package, "(compiled in)") for package in packages_in(toolchain) if package["name"] in COMPILED_IN]
    rows: dict[tuple[str, str, str], list[str]] = {}
    for package, name in bundled:
        rows.setdefault((package["name"], package["version"], package["license"]), []).append(name)
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / "licenses" / package["name"], dirs_exist_ok=True)
    lines = ["\t".join([*row, " ".join(sorted(names))]) for row, names in sorted(rows.items())]
    (folder / "packages.tsv").write_text("\n".join(["package\tversion\tlicense\tfiles", *lines, ""]))


if __name__ == "__main__":
    main()

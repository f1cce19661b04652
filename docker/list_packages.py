"""Writes packages.tsv and licenses/ for the conda packages and wheels that the bundled files come from.

Usage: list_packages.py FOLDER TOOLCHAIN_PREFIX FILE...
"""

import functools
import importlib.metadata
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

# These leave no file of their own: headers, and what trainer-init links statically.
COMPILED_IN = ("cli11", "cpp-httplib", "nlohmann_json", "libstdcxx-devel_linux-64", "sysroot_linux-64")


@dataclass
class Package:
    name: str
    version: str
    license: str
    files: set[Path]
    license_texts: dict[Path, Path]  # by their place in licenses/NAME


def conda_package(prefix: Path, record: Path) -> Package:
    package = json.loads(record.read_text())
    texts = Path(package["extracted_package_dir"], "info/licenses")
    return Package(
        package["name"],
        package["version"],
        package.get("license", ""),
        {prefix / file for file in package["files"]},
        {text.relative_to(texts): text for text in texts.rglob("*") if text.is_file()},
    )


def wheel_package(wheel: importlib.metadata.Distribution) -> Package:
    files = {Path(file.locate()) for file in wheel.files or []}
    terms = wheel.metadata.get("License-Expression") or wheel.metadata["License"]
    texts = {Path(file.name): file for file in files if file.name.lower().startswith("license")}
    return Package(wheel.name, wheel.version, terms, files, texts)


@functools.cache
def packages_in(prefix: Path) -> list[Package]:
    wheels = importlib.metadata.distributions(path=[str(prefix / "wheels")])
    records = prefix.glob("conda-meta/*.json")
    return [*(conda_package(prefix, record) for record in records), *map(wheel_package, wheels)]


def owner_of(file: Path) -> Package:
    prefix = next(folder for folder in file.parents if (folder / "conda-meta").is_dir())
    return next(package for package in packages_in(prefix) if file in package.files)


def main() -> None:
    folder, toolchain, *files = map(Path, sys.argv[1:])
    bundled = [(owner_of(file), file.name) for file in files]
    bundled += [(package, "(compiled in)") for package in packages_in(toolchain) if package.name in COMPILED_IN]
    rows: dict[tuple[str, str, str], list[str]] = {}
    for package, name in bundled:
        rows.setdefault((package.name, package.version, package.license), []).append(name)
        for place, text in package.license_texts.items():
            copy = folder / "licenses" / package.name / place
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, copy)
    lines = ["\t".join([*row, " ".join(sorted(names))]) for row, names in sorted(rows.items())]
    (folder / "packages.tsv").write_text("\n".join(["package\tversion\tlicense\tfiles", *lines, ""]))


if __name__ == "__main__":
    main()

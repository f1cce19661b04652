"""A file system of the soak's own, since it fills it."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def own_volume(parent: Path, gibibytes: int) -> Iterator[Path]:
    """ext4 in a file, or else a tmpfs."""

    def succeeds(*command: str | Path) -> bool:
        as_root = ["env"] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        return subprocess.run([*as_root, *command], capture_output=True, check=False).returncode == 0

    image, folder = parent / "volume.img", parent / "volume"
    folder.mkdir()
    with image.open("wb") as file:
        file.truncate(gibibytes << 30)
    try:
        on_disk = succeeds("mkfs.ext4", "-q", "-m0", image) and succeeds("mount", "-o", "loop", image, folder)
        if not on_disk and not succeeds("mount", "-t", "tmpfs", "-o", f"size={gibibytes}g", "tmpfs", folder):
            raise SystemExit(
                "ci/soak: it fills its disk, so it needs root or sudo to mount one of its own, or --volume."
            )
        try:
            succeeds("chown", f"{os.getuid()}:{os.getgid()}", folder)
            print(f"the volume is {'ext4 in a file' if on_disk else 'a tmpfs'} of {gibibytes} GiB", flush=True)
            yield folder
        finally:
            succeeds("umount", "--lazy", folder)
    finally:
        image.unlink()
        folder.rmdir()


@contextlib.contextmanager
def filled(folder: Path) -> Iterator[None]:
    ballast = folder / "ballast"
    try:
        with ballast.open("wb") as file:
            for piece in (1 << 30, 1 << 20, 1 << 12):
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, piece)
        yield
    finally:
        ballast.unlink()

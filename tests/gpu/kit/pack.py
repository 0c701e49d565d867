"""Writes the kit into a folder: pack.py DIR. unpack.py says how it meets another Linux."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from kit_layout import ARCHIVE, GLIBC_PARTS, LOADER, LOADER_SLOT, PROGRAMS, RUNTIMES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
BUILD = Path(os.environ.get("TROUPE_BUILD", ROOT / "build"))
MOST_BYTES = 50_000_000
SOURCES = ["tests/gpu", "tests/benchmarks", "tests/fixtures", "tests/system/processes.py"]
# These run before anything is unpacked.
LAUNCHER = [
    *(HERE / f"{name}.py" for name in ("run", "kit_layout", "summary", "tasks", "unpack")),
    ROOT / "tests/benchmarks/cards.py",
]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def libraries_of(program: Path) -> dict[str, Path]:
    listing = output_of("ldd", program)
    if "not found" in listing:
        sys.exit(f"{program} lacks a library here:\n{listing}")
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)}


def add_binaries(tree: Path) -> None:
    libraries: dict[str, Path] = {}
    for folder in ("build/bin", "build/lib", *(f"spare/{runtime}" for runtime in RUNTIMES)):
        (tree / folder).mkdir(parents=True)
    for name in PROGRAMS:
        original, program = BUILD / "bin" / name, tree / "build/bin" / name
        if not original.is_file():
            sys.exit(f"There is no {original}; run scripts/build all")
        own = libraries_of(original)
        libraries |= own
        output_of("strip", "-o", program, original)
        # Unlike a RUNPATH, an RPATH outranks the node's LD_LIBRARY_PATH, and serves the libraries' own needs.
        output_of("patchelf", "--remove-rpath", program)
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", program)
        # Once these are loaded, no library of the node's can bring in those of another glibc.
        output_of("patchelf", *(word for part in GLIBC_PARTS for word in ("--add-needed", part)), program)
        output_of("patchelf", "--set-interpreter", LOADER_SLOT, program)
    libraries |= {name: libraries["libc.so.6"].with_name(name) for name in (LOADER, *GLIBC_PARTS)}
    for runtime, names in RUNTIMES.items():
        for name in names:
            shutil.copy(libraries.pop(name), tree / "spare" / runtime / name)
    for name, path in libraries.items():
        copy = shutil.copy(path, tree / "build/lib" / name)
        if output_of("patchelf", "--print-rpath", copy):
            output_of("patchelf", "--remove-rpath", copy)


def commit() -> str:
    """Empty where the sources are not in git."""
    if not shutil.which("git"):
        return ""
    described = subprocess.run(
        ["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True, text=True
    )
    return described.stdout.strip()


def main(kit: Path) -> None:
    if kit.exists() and not (kit / ARCHIVE).is_file() and (not kit.is_dir() or any(kit.iterdir())):
        sys.exit(f"{kit} holds something other than a kit; name a new or empty folder")
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        add_binaries(tree)
        (tree / "commit").write_text(commit())
        kit.mkdir(parents=True, exist_ok=True)
        # Every Python can read gzip, and its lower levels are several times as quick.
        with tarfile.open(kit / ARCHIVE, "w:gz", compresslevel=3) as archive:
            for path in tree.iterdir():
                archive.add(path, path.name)
            for source in SOURCES:
                archive.add(
                    ROOT / source, source, filter=lambda entry: None if "__pycache__" in entry.name else entry
                )
    for file in LAUNCHER:
        shutil.copy(file, kit)
    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    if size >= MOST_BYTES:
        sys.exit(f"{kit} has {size / 1e6:.1f} MB, and a kit must have under {MOST_BYTES / 1e6:.0f}")
    print(f"{kit} has {size / 1e6:.1f} MB. On the node, run: python3 {kit.resolve().name}/run.py")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

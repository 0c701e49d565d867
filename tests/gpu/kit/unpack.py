"""Makes the packed programs run on this node.

The plug-in, NVIDIA's libraries and the driver are loaded into Troupe's process, and need a glibc and a
libstdc++ at least as new as the node's. Troupe needs ones as new as it was built with. Both libraries run
older programs, so the node's own serve if Troupe starts with them, and otherwise the packed ones are newer.

The choice is written into the programs. LD_LIBRARY_PATH would reach the node's own programs, such as ptxas,
and a loader that is run by hand would be what Troupe starts as its workers.
"""

import subprocess
import tarfile
from pathlib import Path

from kit_layout import ARCHIVE, LOADER, LOADER_SLOT, PROGRAMS, RUNTIMES

NODES_LOADER = f"/lib64/{LOADER}"


def set_loader(program: Path, offset: int, loader: str) -> None:
    with program.open("r+b") as file:
        file.seek(offset)
        file.write(loader.encode().ljust(len(LOADER_SLOT), b"\0"))


def why_it_cannot_start(program: Path) -> str:
    try:
        done = subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace")
    except PermissionError:
        return "programs cannot run in the temporary folder; set TMPDIR to one where they can"
    except OSError as error:
        return str(error)
    return "" if done.returncode == 0 else done.stderr.strip() or f"it ended with status {done.returncode}"


def unpack(kit: Path, tree: Path) -> list[str]:
    """Returns the names of the runtimes that had to come from the kit."""
    with tarfile.open(kit / ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Early releases of 3.11 have none.
        archive.extractall(tree)
    libraries, programs = tree / "build/lib", [tree / "build/bin" / name for name in PROGRAMS]
    slots = {program: program.read_bytes().index(LOADER_SLOT.encode()) for program in programs}
    choices: list[list[str]] = [[], ["libstdc++"], ["glibc"], ["glibc", "libstdc++"]]
    for packed in choices:
        for runtime, files in RUNTIMES.items():
            for file in files:
                (libraries / file).unlink(missing_ok=True)
                if runtime in packed:
                    (libraries / file).symlink_to(tree / "spare" / runtime / file)
        for program, offset in slots.items():
            set_loader(program, offset, str(libraries / LOADER) if "glibc" in packed else NODES_LOADER)
        if not (reason := next(filter(None, map(why_it_cannot_start, programs)), "")):
            return packed
    raise SystemExit(f"Troupe cannot start on this node: {reason}")

#!/usr/bin/env python3
"""Gives a shared library private copies of its dependencies, whose symbols no other code can meet.

The loader has one scope for a whole process. So a host's own protobuf, Abseil or OpenSSL would answer our
calls, ours would answer the host's, and a library that both load would have one registry. Static archives
would prevent that, but Debian's are not position-independent. Instead, each dependency is copied under
another name, and every symbol that it defines gets a prefix, in the copy and wherever it is used. No code
or data changes.

The build runs this on each file just after linking it.
"""

import argparse
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# What a process must have only once: the languages' runtimes, and Troupe itself.
SHARED = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s|gomp|clang_rt.*|[at]san|ubsan|troupe))\.so"
)

# These letters bring GNU's hash back to its first state, so the libraries' hash tables stay valid.
PREFIX = b"troupe_ancumgec_"

# Room after a search path, in which `cmake --install` can write a longer one.
PATH_ROOM = 4096
PAGE = 1 << 16  # The largest that any processor uses.

HEADER = struct.Struct("<32xQQ8xH2xH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
ENTRY = struct.Struct("<qQ")
SYMBOL = struct.Struct("<IBBHQQ")
NEED = struct.Struct("<HHIII")
NEEDED_VERSION = struct.Struct("<IHHII")

SEGMENTS_PLACE, SEGMENT_COUNT_PLACE = 32, 56  # In the header.
PT_LOAD, PT_NOTE, PT_PHDR, PF_R = 1, 4, 6, 4
SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_HASH, SHT_VERNEED, SHT_VERSYM = 6, 11, 0x6FFFFFF6, 0x6FFFFFFE, 0x6FFFFFFF
DT_NULL, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SONAME, DT_RPATH, DT_RUNPATH = 0, 1, 5, 10, 14, 15, 29
SHN_UNDEF, SHN_ABS = 0, 0xFFF1


def is_private(library: str) -> bool:
    return not SHARED.match(library)


def copy_name(library: str) -> str:
    return "libtroupe_" + library.removeprefix("lib")


def round_up(number: int) -> int:
    return -(-number // PAGE) * PAGE


class Library:
    """A 64-bit, little-endian shared library, which is edited in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = bytearray(path.read_bytes())
        if not self.data.startswith(b"\x7fELF\x02\x01"):
            raise ValueError(f"{path} is not a 64-bit, little-endian ELF file")
        self.segments_at, self.sections_at, self.segment_count, count = HEADER.unpack_from(self.data)
        self.sections = [
            SECTION.unpack_from(self.data, self.sections_at + i * SECTION.size) for i in range(count)
        ]
        self.by_type = {section[1]: section for section in self.sections}
        if SHT_GNU_HASH not in self.by_type:
            raise ValueError(f"{path} has no GNU hash table")
        self.strings_index = self.by_type[SHT_DYNSYM][6]
        start, size = self.sections[self.strings_index][4:6]
        self.strings = self.data[start : start + size]
        self.entries = [ENTRY.unpack_from(self.data, at) for at in self.places(SHT_DYNAMIC, ENTRY.size)]
        self.entries = self.entries[: [tag for tag, _ in self.entries].index(DT_NULL)]
        self.needed = [self.text(value).decode() for tag, value in self.entries if tag == DT_NEEDED]
        # The absolute symbols are the names of versions.
        self.defined = {name for _, name, section in self.symbols() if section not in (SHN_UNDEF, SHN_ABS)}

    def places(self, section_type: int, step: int) -> range:
        start, size = self.by_type[section_type][4:6]
        return range(start, start + size, step)

    def text(self, offset: int) -> bytes:
        return bytes(self.strings[offset : self.strings.index(0, offset)])

    def add_text(self, text: bytes) -> int:
        self.strings += text + b"\0"
        return len(self.strings) - len(text) - 1

    def symbols(self) -> Iterator[tuple[int, bytes, int]]:
        """The place, name and section of each symbol."""
        for at in self.places(SHT_DYNSYM, SYMBOL.size):
            name, _, _, section, _, _ = SYMBOL.unpack_from(self.data, at)
            yield at, self.text(name), section

    def rename_needs(self) -> set[int]:
        """Asks for the copies. Returns the numbers of the versions that it takes from shared libraries."""
        for i, (tag, value) in enumerate(self.entries):
            if tag == DT_NEEDED and is_private(library := self.text(value).decode()):
                self.entries[i] = tag, self.add_text(copy_name(library).encode())
        shared_versions: set[int] = set()
        if SHT_VERNEED not in self.by_type:
            return shared_versions
        at, need_count = self.by_type[SHT_VERNEED][4], self.by_type[SHT_VERNEED][7]
        for _ in range(need_count):
            form, count, file, to_version, to_next = NEED.unpack_from(self.data, at)
            if is_private(library := self.text(file).decode()):
                file = self.add_text(copy_name(library).encode())
                NEED.pack_into(self.data, at, form, count, file, to_version, to_next)
            else:
                for _ in range(count):
                    _, _, number, _, step = NEEDED_VERSION.unpack_from(self.data, at + to_version)
                    shared_versions.add(number)
                    to_version += step
            at += to_next
        return shared_versions

    def use_copies(self, provided: set[bytes], is_copy: bool) -> None:
        """Renames its uses of the `provided` symbols, and in a copy its own name and definitions."""
        shared_versions = self.rename_needs()
        versions = self.places(SHT_VERSYM, 2) if SHT_VERSYM in self.by_type else None
        for i, (at, name, section) in enumerate(self.symbols()):
            if section != SHN_UNDEF:
                renames = is_copy and name in self.defined
            else:
                version = struct.unpack_from("<H", self.data, versions[i])[0] if versions else 0
                renames = name in provided and version not in shared_versions
            if renames and name:
                struct.pack_into("<I", self.data, at, self.add_text(PREFIX + name))
        for i, (tag, value) in enumerate(self.entries):
            if tag == DT_SONAME and is_copy:
                self.entries[i] = tag, self.add_text(copy_name(self.text(value).decode()).encode())

    def search_first(self, folders: list[str]) -> None:
        old = [entry for entry in self.entries if entry[0] in (DT_RPATH, DT_RUNPATH)]
        path = b":".join([*map(str.encode, folders), *(self.text(value) for _, value in old[-1:])])
        self.entries = [entry for entry in self.entries if entry not in old]
        self.entries.append((DT_RUNPATH, self.add_text(path + bytes(PATH_ROOM))))

    def finish(self) -> bytes:
        """The file, with its longer string table in a new segment.

        That takes the place of a note's. Without one, the table of segments moves there too, which `strip`
        cannot cope with.
        """
        places = range(self.segments_at, self.segments_at + self.segment_count * SEGMENT.size, SEGMENT.size)
        segments = [SEGMENT.unpack_from(self.data, at) for at in places]
        notes = [segment for segment in segments if segment[0] == PT_NOTE]
        slots = self.places(SHT_DYNAMIC, ENTRY.size)
        if len(self.entries) >= len(slots):
            raise ValueError(f"{self.path} has no spare entry in its dynamic section")
        if notes:
            segments.remove(notes[-1])
        else:
            segments = [segment for segment in segments if segment[0] != PT_PHDR]
        last = max(i for i, segment in enumerate(segments) if segment[0] == PT_LOAD)
        address, size = round_up(segments[last][3] + segments[last][6]), len(self.strings)
        offset = round_up(len(self.data))
        table_at = round_up(size)
        whole = size if notes else table_at + (len(segments) + 1) * SEGMENT.size
        segments.insert(last + 1, (PT_LOAD, PF_R, offset, address, address, whole, whole, segments[last][7]))
        table = b"".join(SEGMENT.pack(*segment) for segment in segments)
        if notes:
            self.data[places.start : places.stop] = table
        else:
            self.strings = self.strings.ljust(table_at, b"\0") + table
            struct.pack_into("<Q", self.data, SEGMENTS_PLACE, offset + table_at)
            struct.pack_into("<H", self.data, SEGMENT_COUNT_PLACE, len(segments))

        old = self.sections[self.strings_index]
        at = self.sections_at + self.strings_index * SECTION.size
        SECTION.pack_into(self.data, at, *old[:3], address, offset, size, *old[6:])
        moved = {DT_STRTAB: address, DT_STRSZ: size}
        for at, (tag, value) in zip(slots, [*self.entries, (DT_NULL, 0)], strict=False):
            ENTRY.pack_into(self.data, at, tag, moved.get(tag, value))
        return bytes(self.data.ljust(offset, b"\0") + self.strings)


def replace(path: Path, data: bytes) -> None:
    """By a rename, since a running program may have the old file mapped."""
    if not path.exists() or path.read_bytes() != data:
        draft = path.with_name(f"{path.name}.{os.getpid()}")  # Several targets may share a copy.
        draft.write_bytes(data)
        draft.chmod(0o755)
        draft.replace(path)


def isolate(path: Path, folder: Path, search: list[str]) -> None:
    listing = subprocess.run(["ldd", path], check=True, capture_output=True, text=True).stdout
    found = dict(re.findall(r"^\t(\S+) => (/.*) \(0x", listing, re.MULTILINE))
    copies: dict[str, Library] = {}

    def reached_from(library: Library) -> set[str]:
        """The private libraries that it needs, directly or through each other."""
        names = set(filter(is_private, library.needed))
        unread = list(names)
        while unread:
            if (name := unread.pop()) not in found:
                raise ValueError(f"the loader cannot find {name}")
            if name not in copies:
                copies[name] = Library(Path(found[name]))
            unread += (new := set(filter(is_private, copies[name].needed)) - names)
            names |= new
        return names

    def provided_to(library: Library) -> set[bytes]:
        return set().union(*(copies[name].defined for name in reached_from(library)))

    target = Library(path)
    if any(name.startswith(copy_name("")) for name in target.needed):
        return  # A build that was interrupted may repeat this step without linking again.
    target.use_copies(provided_to(target), is_copy=False)
    if search:
        target.search_first(search)
    folder.mkdir(parents=True, exist_ok=True)
    for name, copy in copies.items():
        copy.use_copies(provided_to(copy), is_copy=True)
        if any(map(is_private, copy.needed)):
            copy.search_first(["$ORIGIN"])
        replace(folder / copy_name(name), copy.finish())
    replace(path, target.finish())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the file to change")
    parser.add_argument("folder", type=Path, help="where the copies go")
    parser.add_argument("search", nargs="*", help="where the loader is to look for them")
    arguments = parser.parse_args()
    try:
        isolate(arguments.library, arguments.folder, arguments.search)
    except ValueError as error:
        sys.exit(f"{error}, so {arguments.library} cannot be isolated; configure with -DTROUPE_ISOLATE=OFF")


if __name__ == "__main__":
    main()

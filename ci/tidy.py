"""Runs clang-tidy, except on the sources that it has passed before exactly as they are now.

It checks a source along with its folder, as the build compiles it (cmake/sources.cmake), which is
three times as fast as one by one.

A pass is stored outside the checkout with the hashes of the project's files that
went into it, under a key made of its flags, .clang-tidy, this script and the tool's version.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG = "clang++-22"
CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rankcheck/clang-tidy"

# What `-H` prints for each header that the compiler opens.
HEADER_LINE = re.compile(r"^\.+ (.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """What the compiler is given, with GCC's command for it translated for clang."""

    source: Path
    flags: tuple[str, ...]
    prefix_header: Path | None  # What the build precompiles for it.


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@functools.cache
def toolchain_flags(compiler: str) -> list[str]:
    """Makes clang read the standard library that the build does."""
    flags = [f"--gcc-install-dir={Path(output_of(compiler, '-print-libgcc-file-name')).parent}"]
    if sysroot := output_of(compiler, "-print-sysroot"):
        flags.append(f"--sysroot={sysroot}")
    return flags


def sources_in(compiled: Path) -> list[Path]:
    if compiled.parent.name != "units":
        return [compiled]
    names = re.findall(r'#include "(.*)"', compiled.read_text())
    return [(compiled.parent / name).resolve() for name in names]


def read_units(build: Path) -> dict[Path, Unit]:
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        compiler, *words = shlex.split(entry["command"])
        flags, prefix_header = [*toolchain_flags(compiler)], None
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word.startswith(("-D", "-I", "-std=")) or word in ("-Wall", "-Wextra"):
                flags.append(word)
            elif word == "-isystem":
                flags += [word, following]
            elif word == "-include":
                prefix_header = Path(following).resolve()
        unit = Unit(Path(entry["file"]).resolve(), tuple(flags), prefix_header)
        units |= dict.fromkeys(sources_in(unit.source), unit)
    return units


@functools.cache
def digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


@functools.cache
def settings() -> list[str | None]:
    return [
        output_of(CLANG_TIDY, "--version").splitlines()[0],
        digest(ROOT / ".clang-tidy"),
        digest(Path(__file__)),
    ]


def record_of(unit: Unit) -> Path:
    prefix = unit.prefix_header and digest(unit.prefix_header)
    key = repr([settings(), str(unit.source), unit.flags, prefix]).replace(str(ROOT), "")
    return CACHE / hashlib.sha256(key.encode()).hexdigest()


def has_passed(unit: Unit) -> bool:
    record = record_of(unit)
    return record.is_file() and all(
        digest(ROOT / name) == then for name, then in json.loads(record.read_bytes()).items()
    )


def record_pass(unit: Unit, headers: list[str]) -> None:
    files = {unit.source, *(Path(header).resolve() for header in headers)}
    hashes = {str(f.relative_to(ROOT)): digest(f) for f in files if f.is_relative_to(ROOT)}
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as draft:
        json.dump(hashes, draft)
    Path(draft.name).replace(record_of(unit))


def precompile(header: Path, known: dict[Path, Unit], output: Path) -> list[str]:
    """Returns the flags that use `output`. It makes clang-tidy three times as fast on LibTorch."""
    flags = [*known[header.with_suffix(".hxx.cxx")].flags, "-w", "-fpch-instantiate-templates"]
    subprocess.run([CLANG, *flags, "-xc++-header", header, "-o", output], check=True)
    return ["-include-pch", str(output)]


def check(unit: Unit, precompiled: list[str]) -> bool:
    result = subprocess.run(
        [CLANG_TIDY, "--quiet", unit.source, "--", *unit.flags, *precompiled, "-H"],
        check=False,
        capture_output=True,
        text=True,
    )
    if result.returncode == 0:
        record_pass(unit, HEADER_LINE.findall(result.stderr))
    else:
        print(result.stdout + HEADER_LINE.sub("", result.stderr), end="", flush=True)
    return result.returncode == 0


def check_all(units: list[Unit], known: dict[Path, Unit]) -> int:
    """Returns how many fail."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        precompiled = {
            header: precompile(header, known, Path(scratch, f"{index}.pch")) if header else []
            for index, header in enumerate({unit.prefix_header for unit in units})
        }
        passed = pool.map(lambda unit: check(unit, precompiled[unit.prefix_header]), units)
        return list(passed).count(False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True)
    parser.add_argument("sources", type=Path, nargs="*")
    arguments = parser.parse_args()

    known: dict[Path, Unit] = {}
    for build in arguments.build:
        known = read_units(build) | known
    units = set()
    for source in arguments.sources:
        if source.resolve() in known:
            units.add(known[source.resolve()])
        else:
            print(f"clang-tidy: leaving out {source}, which these builds do not compile")

    due = [unit for unit in units if not has_passed(unit)]
    due.sort(key=lambda unit: -len(sources_in(unit.source)))  # So that no core is idle at the end.
    print(f"clang-tidy: checking {len(due)} of {len(units)} units", flush=True)
    failures = check_all(due, known)
    if failures:
        print(f"clang-tidy: {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

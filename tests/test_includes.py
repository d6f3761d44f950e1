"""The folders of harness/ are layers, and includes point one way. This needs no build."""

import re
from pathlib import Path

import pytest

HARNESS = Path(__file__).resolve().parent.parent / "harness"

# Each includes only from itself and from those before it.
LAYERS = (
    "api",
    "support",
    "job",
    "trace",
    "findings",
    "checks",
    "catalog",
    "results",
    "launch",
    "backends",
    "rank",
    "oracle",
    "commands",
    "cli",
)
WITH_LIBTORCH = ("api", "backends", "rank", "oracle")
WITHOUT_PROCESSES = ("trace", "findings", "checks")

LIBTORCH = ("torch/", "ATen/", "c10/")
STARTS_A_PROCESS = re.compile(
    r"(?<![\w.>])(v?fork|posix_spawnp?|exec[lv]p?e?|popen|system)\(|\bDaemon\b|\bTemporaryFolder\b"
)


def sources(layer):
    found = [path for path in (HARNESS / layer).rglob("*") if path.suffix in (".h", ".cpp")]
    assert found, f"harness/{layer} has no sources"
    return sorted(found)


def includes(source):
    return re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE)


def own_header(include):
    """The file of harness/ that an include names, or None for a library's header."""
    if include.startswith("rankcheck/"):
        return HARNESS / "api" / include
    return HARNESS.parent / include if include.startswith("harness/") else None


def brings_libtorch(include, seen):
    header = own_header(include)
    if header is None:
        return include.startswith(LIBTORCH)
    if header in seen:
        return False
    seen.add(header)
    return any(brings_libtorch(each, seen) for each in includes(header))


def offences(layer, is_wrong):
    return [
        f"{source.relative_to(HARNESS)} includes {include}"
        for source in sources(layer)
        for include in includes(source)
        if is_wrong(include)
    ]


def test_the_folders_are_the_layers():
    assert {entry.name for entry in HARNESS.iterdir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_includes_point_one_way(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]

    def points_elsewhere(include):
        if ".." in include or include.startswith(("reference_trainer/", "scenarios/", "tests/")):
            return True
        header = own_header(include)
        return header is not None and header.relative_to(HARNESS).parts[0] not in allowed

    assert offences(layer, points_elsewhere) == []


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer not in WITH_LIBTORCH])
def test_no_libtorch_even_through_another_header(layer):
    assert offences(layer, lambda include: brings_libtorch(include, set())) == []


@pytest.mark.parametrize("layer", WITHOUT_PROCESSES)
def test_no_process_is_started(layer):
    """The first TemporaryFolder starts the daemon that removes them all."""
    starts = [
        f"{source.relative_to(HARNESS)} has {match[0]}"
        for source in sources(layer)
        for match in STARTS_A_PROCESS.finditer(
            re.sub(r'"(\\.|[^"\n])*"|//.*', "", source.read_text())
        )
    ]
    assert starts == []

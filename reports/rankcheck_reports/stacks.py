"""Picks the user's own frames out of a crash's detail, for a summary that has room for few."""

import re

from .results import Finding

# Under `run` the detail has Python's traceback. Under `watch` it has one line for each of the
# script's frames, innermost first.
_TRACEBACK = "Traceback (most recent call last):"
_PYTHON_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)(?:\n    +(.*))?', re.MULTILINE)
_WATCHED_FRAME = re.compile(r"[^\s:][^:]*:\d+ in \S")
_LIBRARY = re.compile(r"(^|/)((site|dist)-packages|lib/python3[.\d]*)/|^<")
_RANKCHECK = re.compile(r"(^|/)rankcheck/(_\w+/|virtual_gpus/|(workload|trainer|job)\.py)")


def split_stack(finding: Finding) -> tuple[str, list[str]]:
    """The detail without its stack, and the frames that matter, innermost first."""
    lines = finding.detail.split("\n")
    if _TRACEBACK not in lines:
        frames = [line for line in lines if _WATCHED_FRAME.match(line)]
        return "\n".join(line for line in lines if line not in frames), frames

    found = [
        each for each in _PYTHON_FRAME.findall(finding.detail) if not _RANKCHECK.search(each[0])
    ]
    # A trainer that is installed, as the built-in ones are, has only a library's frames.
    users = [each for each in found if not _LIBRARY.search(each[0])] or found
    frames = [f"{file}:{line} in {name}: {code}".rstrip(": ") for file, line, name, code in users]
    # What is not indented is an exception's own text. The message has the last one's first line.
    words = [
        line
        for line in lines
        if line[:1].strip() and line != _TRACEBACK and not finding.message.endswith(line)
    ]
    return "\n".join(words), list(dict.fromkeys(reversed(frames)))

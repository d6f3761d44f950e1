"""Each limit of docs/commands.md: what is at it is taken, and what is beyond it is refused."""

import pytest

HEAD = 'format = 1\nsummary = "s"\n'
ONE = "matrix = { ranks = [1], backend = ['gloo'] }\n"
FIFTY = "matrix = { ranks = '1..50', backend = ['gloo'] }\n"
FAULT = "[faults.f]\nsummary = 's'\nfix = 'f'\n"


def variants(count):
    return "[variants]\n" + "".join(f"v{index}={{}}\n" for index in range(count))


def padded(text, size):
    return text + "#" * (size - len(text))


def rules(count):
    """On the largest matrix, so that holding each rule against each other one is the most work."""
    shows = "{where.ranks='1..25',check='loss',kind='scaled'},\n" * 128
    hides = "{where.ranks='26..'},\n" * (count - 128)
    return f"{FIFTY}{variants(200)}{FAULT}shows=[{shows}]\nhides=[{hides}]"


SCENARIOS = {
    "ranks": (64, lambda n: f"matrix.ranks = [{n}]"),
    "samples": (100_000, lambda n: f"{ONE}job.data = {{samples_per_rank={n}, batch_size=4096}}"),
    "validation": (100_000, lambda n: f"{ONE}job.validation.samples_per_rank = {n}"),
    "steps": (10_000, lambda n: f"{ONE}job = {{epochs=1, data={{samples_per_rank={4 * n}}}}}"),
    "batch size": (4096, lambda n: f"job.data.batch_size = {n}"),
    "accumulation": (1024, lambda n: f"job.accumulation = {n}"),
    "points": (10_000, lambda n: FIFTY + variants(-(-n // 50))),
    "rules": (256, rules),
    "name": (64, lambda n: f"[variants.{'v' * n}]"),
    "bytes": (65_536, lambda n: padded("", n - len(HEAD))),
    "dots": (256, lambda n: "# " + "." * n),
}


def expect_limit(limit, run_with):
    taken, refused = run_with(limit), run_with(limit + 1)
    assert taken.status == 0, taken.stderr
    assert (refused.status, refused.stdout) == (2, "")
    assert str(limit) in refused.stderr
    assert not refused.out.exists()


@pytest.mark.parametrize("what", SCENARIOS)
def test_a_scenarios_limit(rankcheck, tmp_path, pytestconfig, what):
    limit, text_of = SCENARIOS[what]

    def run_with(size):
        (tmp_path / "s.toml").write_text(HEAD + text_of(size))
        return rankcheck("run", "s.toml", "--list", "--ranks=1", timeout=60)

    expect_limit(limit, run_with)
    assert f" {limit:,} " in (pytestconfig.rootpath / "docs/commands.md").read_text()


@pytest.mark.parametrize(("option", "limit"), [("ranks", 64), ("jobs", 1024), ("repeat", 1000)])
def test_an_options_limit(rankcheck, option, limit):
    expect_limit(limit, lambda n: rankcheck("run", "scaled-loss", "--list", f"--{option}={n}"))


@pytest.mark.parametrize(("name", "limit"), [("rankcheck.toml", 65_536), ("known.toml", 2**20)])
def test_a_files_limit(rankcheck, tmp_path, name, limit):
    def run_with(size):
        (tmp_path / "known.toml").write_text("format = 1\n")
        (tmp_path / name).write_text(padded("format = 1\n", size))
        return rankcheck("run", "scaled-loss", "--list", "--known=known.toml")

    expect_limit(limit, run_with)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["wide.toml", "--ranks", ",".join(map(str, range(1, 52)))], "at most 100000 cases"),
        (["wide.toml", "--repeat=501"], "the limit of 1000000 runs"),
        (["huge.toml"], "the limit is 65536"),
        (["wide.toml", "--known=huge.toml"], "the limit is 1048576"),
        (["wide.toml", "--baseline=huge.toml"], "the limit is 1073741824"),
        (["--failed=huge.toml"], "the limit is 1073741824"),
        (["wide.toml", "--known=deep.toml"], "deep.toml:2: a line has at most 256 dots"),
    ],
)
def test_a_run_that_is_far_too_large_never_starts(rankcheck, tmp_path, arguments, words):
    (tmp_path / "wide.toml").write_text(HEAD + ONE + variants(2000))
    (tmp_path / "deep.toml").write_text(f"format = 1\n[a{'.a' * 400_000}]")
    with (tmp_path / "huge.toml").open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    run = rankcheck("run", *arguments, timeout=60)
    assert (run.status, run.stdout) == (2, "")
    assert words in run.stderr
    assert not run.out.exists()

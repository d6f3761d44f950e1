"""The manual, held against the command."""

import re
import shlex


def test_the_manual_has_every_option_of_the_help(rankcheck, pytestconfig):
    manual = "".join(page.read_text() for page in (pytestconfig.rootpath / "docs").glob("*.md"))
    listing = rankcheck("--help").stdout.split("Commands:")[1].split("Examples:")[0]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert {"list", "run", "watch", "report"} < set(commands)
    for command in commands:
        run = rankcheck(command, "--help")
        assert run.status == 0
        options = set(re.findall(r"^ +(?:-h, *)?(--[a-z-]+)", run.stdout, re.MULTILINE))
        assert "--help" in options
        assert [each for each in options if not re.search(rf"`{each}(?![\w-])", manual)] == []


def test_the_page_for_contributors_names_files_that_exist(pytestconfig):
    root = pytestconfig.rootpath
    page = (root / "docs/contributing.md").read_text()
    paths = re.findall(r"`(\w[\w/-]*/[\w-]+\.(?:cpp|h|py|toml))`", page)
    assert len(paths) > 10
    assert [path for path in paths if not (root / path).exists()] == []


def pages(root):
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere(pytestconfig):
    root = pytestconfig.rootpath
    broken = []
    for page in [*pages(root), root / "CHANGELOG.md", root / "reference_trainer/README.md"]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_manual_is_short(pytestconfig):
    text = "".join(page.read_text() for page in pages(pytestconfig.rootpath))
    written = re.sub(r"<!-- \S+ writes from here -->.*?<!-- to here -->", "", text, flags=re.DOTALL)
    assert len(written.split()) <= 20_000


def test_the_gating_page_works_as_written(rankcheck, pytestconfig, build, tmp_path):
    page = (pytestconfig.rootpath / "docs/gating.md").read_text()
    (config,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "rankcheck.toml").write_text(config)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/my-trainer").symlink_to(build / "libexec/rankcheck-reference")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    assert lines
    for line in lines:
        run = rankcheck(*shlex.split(line, comments=True)[1:])
        assert run.status == (125 if "--failed" in line else 0), f"{line}\n{run.output}"

"""What a report makes of the figures of `validate`."""

import pytest
from made_up import case, write_results

pytestmark = pytest.mark.browser


def test_a_bad_link_is_named_and_drawn(rankcheck, render, browse, expect):
    words = ("validate", "--backend", "virtual", "--ranks", 3, "--stage", "collectives,links")
    report = render(rankcheck(*words, env={"_RANKCHECK_DEFECT": "corrupt-link 2 0"}).out)
    assert "**Suspect:** `link between virtual GPU 0 of" in report.summary
    assert "this validates virtual GPUs, and no real GPU" in report.summary

    page = browse(report.page)
    expect(page.locator("#suspects")).to_contain_text("Suspect link: between virtual GPU 0")
    expect(page.locator(".hardware .scatterlayer .trace")).to_have_count(6)
    marks = page.locator(".heat tr").evaluate_all(
        "rows => rows.slice(1).map(row => [...row.cells].slice(1).map(cell => cell.className))"
    )
    assert marks == [["", "", "suspect"], ["", "", ""], ["corrupt", "", ""]]


def test_a_fleet_opens_at_the_machine_with_a_suspect(render, browse, expect, tmp_path):
    def machine(host, suspects):
        timed = {"operation": "<a href='x'>all-reduce", "dtype": "float32", "bytes": 4096}
        hardware = {
            "level": "quick",
            "backend": "nccl",
            "suspects": suspects,
            "hosts": [{"name": host}],
            "devices": [{"rank": 0, "host": host, "model": "H100"}],
            "collectives": [timed | {"tally": {}, "busbw": 400}],
        }
        return write_results(tmp_path / host, [case()], command="validate", hardware=hardware)

    suspect = {"part": "device", "ranks": [0], "name": "<i>GPU", "kinds": ["hardware/straggler"]}
    page = browse(render(machine("sound", []), machine("<b>slow", [suspect])).page)
    expect(page.locator(".hardware[open] > summary")).to_contain_text("<b>slow")
    expect(page.locator(".devices .suspected")).to_contain_text("hardware/straggler")
    expect(page.locator("#suspects")).to_contain_text("<i>GPU")
    page.locator(".hardware > summary").last.click()
    expect(page.locator(".hardware .scatterlayer .trace")).to_have_count(2)
    expect(page.locator(".hardware a")).to_have_count(0)

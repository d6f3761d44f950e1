"""summary.md, as GitHub's own parser reads it."""

import re
from xml.etree import ElementTree

import pytest
from made_up import case, finding, write_results

pytestmark = pytest.mark.browser

OUR_TAGS = {"root", "h2", "p", "strong", "code", "pre", "ul", "li"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def parse(rendered):
    from cmarkgfm import Options, github_flavored_markdown_to_html

    # Raw HTML passes through, so that it would show here.
    html = github_flavored_markdown_to_html(rendered.summary, options=Options.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<root>{html}</root>")


def outside_code(node):
    inner = "" if node.tag == "code" else (node.text or "") + "".join(map(outside_code, node))
    return inner + (node.tail or "")


def test_a_failure_reads_as_on_the_console(render, tmp_path):
    findings = [
        finding(rank=rank, detail="relative error 1", likely="summed, not averaged")
        for rank in (0, 1)
    ]
    repeats = {"runs": 5, "failed": 2, "known": 0, "errors": 0}
    cases = [
        case("buckets", "fail", findings=findings, repeats=repeats),
        case("buckets", "fail", ranks=4),
        case("buckets", precision="fp16"),
        case("buckets", ranks=1),
        case("sound"),
    ]
    summary, _ = render(write_results(tmp_path / "run", cases)).summary.split("<!-- rankcheck")
    assert summary == (
        """\
<!-- Written by rankcheck report. -->
## rankcheck: ✕ Failed

**2 failed, 3 passed** · command `run` · trainer `reference`

| Scenario | `gloo` x1 | `gloo` x2 | `gloo` x4 |
| --- | :-: | :-: | :-: |
| `buckets` | ✓ | **✕ 1/2** | **✕** |

✕ failed, ✓ passed. Not shown: 1 other scenario.

**✕ 2 cases failed**: `buckets` `reference`

```text
case:        buckets.ddp.gloo.2.fp32
repeats:     failed 2 of 5 runs
gradient:    step 1, ranks 0-1, head.weight is 2.00 times the expected gradient
             relative error 1
likely:      summed, not averaged
rerun:       rankcheck run buckets --ranks 2
```
"""
    )


@pytest.mark.parametrize(
    "text",
    [
        "QQ a | b \\| c \\\\| d",
        "`QQ` ``` ````",
        "QQ @team #12 :smile: $x$ *a* __b__ ~~c~~ &amp;",
        "QQ <b>b</b> </code></pre></table> <!-- ",
        "QQ [a](https://example.invalid) ![b](c) www.example.invalid",
        "QQ\n```\n\n# title\r\n/close\r- item\n    ```",
    ],
    ids=["pipes", "backticks", "mentions", "html", "links", "lines"],
)
def test_text_stays_text(text, render, tmp_path):
    findings = [finding(message=text, detail=text, likely=text, source=text)]
    names = dict.fromkeys(["trainer", "backend", "fault", "device_kind", "reason", "rerun"], text)
    after = write_results(
        tmp_path / "after", [case(text, "fail", findings=findings, **names)], shortfalls=[text]
    )
    before = write_results(tmp_path / text.replace("/", ""), [case(text + "2")])
    tree = parse(render(after, compare=[before]))

    assert {node.tag for node in tree.iter()} <= OUR_TAGS
    assert "QQ" not in outside_code(tree)
    assert {len(row) for row in tree.iter("tr")} == {3}
    assert tree.find("table/tbody/tr/td/code").text == " ".join(
        text.replace("\r", "\\u000d").split()
    )
    (block,) = tree.findall("pre/code")
    assert block.text.endswith(f"rerun:       {text}\n".replace("\r", "\\u000d"))


def test_it_fits_a_comment_and_counts_what_it_leaves_out(render, tmp_path):
    long = "\n".join(["\N{GRINNING FACE}" * 500] * 6)
    findings = [finding(f"gradient/kind{n}", message=long, detail=long) for n in range(3)]
    cases = [case(f"{n}{'é' * 200}", "fail", findings=findings) for n in range(60)]
    rendered = render(write_results(tmp_path / "run", cases, shortfalls=[long + n for n in "abc"]))

    assert len(rendered.summary.encode()) < 65_536
    tree = parse(rendered)
    blocks = [block.text for block in tree.findall("pre/code")]
    assert blocks
    assert all(block.endswith("--ranks 2\n") for block in blocks)
    assert int(re.search(r"has (\d+) more cases", rendered.summary)[1]) == 60 - len(blocks)


TRACEBACK = """\
Traceback (most recent call last):
  File "/env/lib/python3.12/site-packages/rankcheck/_rank/launch.py", line 62, in run
    train(_start(rank))
  File "mine.py", line 30, in train
    step(model)
    ~~~~^^^^^^^
  File "parts/loop.py", line 7, in step
    model(batch)
  File "/env/lib/python3.12/site-packages/torch/nn/modules/module.py", line 1, in _call_impl
    return forward_call(*args)
  File "/env/lib/python3.12/site-packages/rankcheck/workload.py", line 90, in forward
    ids = batch["ids"]
KeyError: 'ids'"""
FRAMES = ["parts/loop.py:7 in step: model(batch)", "mine.py:30 in train: step(model)"]


@pytest.mark.parametrize("detail", [TRACEBACK, "\n".join(["a long message"] * 9 + FRAMES)])
def test_a_crash_shows_the_users_frames(detail, render, tmp_path):
    crash = finding("completion/crash", message="threw: KeyError: 'ids'", detail=detail)
    summary = render(write_results(tmp_path / "run", [case("a", "fail", findings=[crash])])).summary
    assert f"\nstack:       {FRAMES[0]}\n             {FRAMES[1]}\nrerun:" in summary
    assert "site-packages" not in summary

"""report.html in Chromium. The `browse` fixture also fails a test on any error or request."""

from urllib.parse import urlencode

import pytest
from made_up import case, finding, shard, steps, write_results

pytestmark = pytest.mark.browser

CASES = [
    case("alpha"),
    case("beta", ranks=1),
    case("beta", "fail", findings=[finding("loss/wrong", message="the loss is 3, not 1")]),
    case("beta", precision="fp16"),
    case("beta", "fail", backend="virtual", ranks=10),
    case("beta", "skip", backend="virtual", reason="no such device"),
    case("gamma", "error", reason="a trace is cut off"),
]


@pytest.fixture
def page_of(render, tmp_path):
    return lambda cases, **keys: render(write_results(tmp_path / "run", cases, **keys)).page


def matrix(page):
    return page.locator("#matrix tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def test_the_first_screen_and_its_filters(page_of, browse, expect):
    page = browse(page_of(CASES, **shard(1, 2)))
    expect(page.locator("h1")).to_have_text("✕ Failed")
    expect(page.locator("#shortfalls")).to_have_text("Incomplete: shard 2 of 2 is missing")
    expect(page.locator("#matrix")).to_be_in_viewport(ratio=1)
    menus = page.locator("select option:first-child")
    expect(menus).to_have_text(["Verdict", "Finding", "Precision"])
    assert matrix(page) == [
        ["backend", "gloo", "virtual"],
        ["ranks", "1", "2", "2", "10"],
        ["beta", "✓", "✕ 1/2", "\N{EN DASH}", "✕"],
        ["gamma", "", "!", "", ""],
        ["alpha", "", "✓", "", ""],
    ]
    badges = page.locator("#list .badge")

    page.get_by_label("beta, gloo, 2 ranks: 1 failed, 1 passed").click()
    expect(badges).to_have_text(["✕ fail", "✓ pass"])
    page.get_by_label("Precision").select_option("fp16")
    expect(badges).to_have_text(["✓ pass"])
    page.reload()
    expect(badges).to_have_text(["✓ pass"])
    assert matrix(page)[2:] == [["beta", "✓"]]

    page.get_by_role("button", name="Clear filters").click()
    page.get_by_label("Search").fill("LOSS  not 1")
    expect(page.locator("#list .remark")).to_have_text(
        ["loss: step 1, rank 0, the loss is 3, not 1"]
    )
    page.get_by_label("Search").fill("nothing has this")
    expect(page.locator("#count")).to_have_text("0 of 7 cases")
    page.get_by_role("link", name="1 in error").click()
    expect(badges).to_have_text(["! error"])


def test_the_keyboard_reaches_everything(page_of, browse, expect):
    page = browse(page_of(CASES))
    press = page.keyboard.press
    press("/")
    page.keyboard.type("j")
    expect(page.get_by_label("Search")).to_have_value("j")
    press("Backspace")
    page.locator("#filters select").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        press(key)
    expect(page.locator("#list li")).to_have_count(2)

    press("Tab")
    press("Enter")
    expect(page.locator("#case-head")).to_contain_text("✕ fail")
    press("j")
    expect(page.locator("#case-head")).to_contain_text("fp16")
    assert page.url.endswith("case=beta.ddp.gloo.2.fp16")
    press("Escape")
    expect(page.locator("#list a").last).to_be_focused()
    assert "case=" not in page.url

    press("Enter")
    expect(page.locator("#case")).to_be_visible()
    page.go_back()
    expect(page.locator("#case")).to_be_hidden()


def test_a_failed_case_shows_its_evidence(page_of, browse, expect):
    findings = [finding(rank=rank, likely="summed", tolerance=1e-5) for rank in (1, 2, 3)]
    findings += [finding(step=2), finding("replicas/weights", source="train.py:7")]
    both = ["broadcast [4]", "all_reduce [8]"]
    lineup = {
        "first": 5,
        "mismatch": 6,
        "ranks": [0, 1, 2, 3],
        "calls": [both, both, both[:1], both],
    }
    failed = case(
        verdict="fail",
        findings=findings,
        known={"replicas/weights": "it is meant"},
        exhibits=steps(1e-7, 0.5, None) | {"collectives": lineup},
        log_tails=["fine\n", "10%\r100%\n\x1b[31mred\x1b[0m\r\n", "", "fine\n"],
    )
    page = browse(page_of([failed]), f"#case={failed['id']}")

    shown = page.locator(".finding:visible")
    expect(shown).to_have_count(2)
    for text in ("step 1, ranks 1-3", "Tolerance1.00e-5", "Likelysummed"):
        expect(shown.first).to_contain_text(text)
    for text in ("train.py:7", "it is meant"):
        expect(shown.last).to_contain_text(text)

    expect(page.locator(".lineup thead th")).to_have_text(["Collective", "ranks 0-1, 3", "rank 2"])
    mismatch = ["6 ✕ first mismatch", "all_reduce [8]", "(no more calls)"]
    expect(page.locator(".lineup .mismatch > *")).to_have_text(mismatch)
    expect(page.locator(".lineup .odd")).to_have_text(mismatch[2:])

    expect(page.locator(".plot .legend")).to_have_count(2)
    drawn = page.locator(".plot").evaluate_all(
        "plots => plots.flatMap(plot => plot.data.map(({ name, x, y }) => [name, x, y]))"
    )
    assert drawn == [
        ["oracle", [0, 1, 2], [1, 1 / 2, 1 / 3]],
        ["trainer", [0, 1, 2], [2, 1, 2 / 3]],
        ["tolerance", [0, 1, 2], [1e-5] * 3],
        ["error", [0, 1, 2], [1e-7, 0.5, None]],
        ["beyond tolerance", [1], [0.5]],
    ]
    assert page.locator(".log:visible").all_text_contents() == ["100%\nred\n"]
    expect(page.get_by_text("Last lines of ranks 0, 3")).to_be_visible()

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == failed["rerun"]

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("color", "rgb(228, 232, 238)")
    expect(page.locator(".plot .legendtext").first).to_have_css("fill", "rgb(228, 232, 238)")


def test_text_stays_text(render, browse, expect, tmp_path):
    text = "</script><!--<i id=i>\"'&amp;{{7*7}}#%41+`${x}`"
    words = dict.fromkeys(["message", "detail", "likely", "tensor", "source"], text)
    names = ["trainer", "backend", "variant", "fault", "device_kind", "reason", "rerun", "logs"]
    lineup = {"first": 0, "mismatch": 0, "ranks": [0], "calls": [[text]]}
    failed = case(
        text,
        "fail",
        findings=[finding(kind=text, **words)],
        exhibits={"collectives": lineup},
        log_tails=[text + "\u202e\0"],
        **dict.fromkeys(names, text),
    )
    machine = {"host": text, "backends": {text: {"facts": {"torch": text}}}}
    cases = [failed, case("__proto__")]
    folder = write_results(tmp_path / "<i id=i>", cases, shortfalls=[text], environment=machine)
    page = browse(render(folder, compare=[folder]).page)

    page.locator("#list a").first.click()
    for selector in ("#case-title", ".message", ".finding pre", ".lineup td", ".command", ".note"):
        expect(page.locator(selector)).to_contain_text(text)
    expect(page.locator(".log")).to_have_text(text + "\\u202e\\u0000")
    for selector in ("#shortfalls", "#runs summary", "#runs table", "#matrix thead", "#filters"):
        expect(page.locator(selector)).to_contain_text(text)
    expect(page.locator("#changes")).to_contain_text("<i id=i>")
    expect(page.locator("#i")).to_have_count(0)

    page.goto(page.url.partition("#")[0] + "#" + urlencode({"case": text}))
    expect(page.locator("#case-body")).to_have_text(f"This report has no case {text}.")


def test_the_policy_refuses_requests_and_other_scripts(page_of, browse, complaints, tmp_path):
    page = browse(page_of([case()]))
    (tmp_path / "out/beside.js").write_text("window.ran = true")
    refused = page.evaluate(
        """() => new Promise(resolve => {
          const refused = [];
          addEventListener("securitypolicyviolation", event => {
            if (refused.push(event.effectiveDirective) === 4) resolve(refused.sort());
          });
          setTimeout(() => resolve(refused), 30000);
          const add = (tag, keys) => document.body.append(
            Object.assign(document.createElement(tag), keys));
          add("img", { src: "beside.png" });
          add("script", { src: "beside.js" });
          add("script", { textContent: "window.ran = true" });
          fetch("beside.js").catch(() => {});
        })"""
    )
    assert refused == ["connect-src", "img-src", "script-src-elem", "script-src-elem"]
    assert page.evaluate("window.ran") is None
    assert complaints
    complaints.clear()


def test_a_long_list_grows_on_demand_and_every_case_has_a_link(page_of, browse, expect):
    cases = [case(f"s{n:03}", "fail", findings=[finding(message=f"of {n}")]) for n in range(450)]
    page = browse(page_of(cases))
    expect(page.locator("#list li")).to_have_count(100)
    page.locator("#more").click()
    expect(page.locator("#list li")).to_have_count(200)
    for number in (449, 200, 199):
        page.goto(f"{page.url.partition('#')[0]}#case={cases[number]['id']}")
        expect(page.locator(".message")).to_have_text(f"of {number}")


def test_changes_and_copies_of_a_case(render, browse, expect, tmp_path):
    before = write_results(tmp_path / "main", [case("a"), case("b", "fail"), case("c")])
    first = write_results(tmp_path / "first", [case("a", "fail", seed=2**64 - 1), case("b")])
    again = write_results(tmp_path / "again", [case("a", seed=2**64 - 1)])
    page = browse(render(first, again, compare=[before]).page)
    expect(page.locator("#changes .tag")).to_have_text(
        ["1 new", "1 gone", "0 still failing", "1 fixed"]
    )
    expect(page.locator("#list .tag")).to_have_text(["new", "gone", "fixed"])

    page.locator("#list a", has_text="again").click()
    page.reload()
    expect(page.locator("#case-head")).to_contain_text("✓ pass")
    expect(page.locator("#case-head")).to_contain_text("seed 18446744073709551615 · again")
    page.get_by_role("button", name="Close").click()
    page.get_by_role("link", name="1 gone").click()
    expect(page.locator("#list .badge")).to_have_text(["∅ absent"])


def test_watched_scripts_and_caught_faults_need_no_oracle(render, browse, expect, tmp_path):
    alone = {"steps": [{"step": 0, "loss": 1.5}, {"step": 1, "skipped": True}]}
    watched = case("watch", "fail", trainer="train.py", exhibits=alone)
    due = {"fault": "sum", "fault_must": "show", "caught_by": ["gradient/scaled"]}
    folders = [
        write_results(tmp_path / "watch", [watched], command="watch"),
        write_results(
            tmp_path / "faults", [case(findings=[finding()], **due)], command="reproduce"
        ),
    ]
    page = browse(render(*folders).page)
    page.keyboard.press("j")
    expect(page.locator("figcaption")).to_have_text(["Loss"])
    expect(page.locator(".legendtext")).to_contain_text(["trainer", "skipped step"])
    page.keyboard.press("j")
    expect(page.locator(".finding.pass")).to_contain_text("due for this fault")
    expect(page.locator("#list .remark").last).to_have_text("caught by gradient/scaled")


def test_a_comparison_has_its_notes_and_a_heat_map(page_of, browse, expect):
    errors = {"tensors": ["<b>weight</b>", "bias"], "ratios": [[0.25, 57000.0], [None, 0.0]]}
    compared = case("compare", "fail", notes=["<i>Dropout</i> is off"], exhibits={"errors": errors})
    page = browse(page_of([compared]), "#" + urlencode({"case": compared["id"]}))
    cells = ["<b>weight</b>", "0.25", "6e+4", "bias", "\N{EN DASH}", "0"]
    expect(page.locator(".errors tbody :is(th, td)")).to_have_text(cells)
    expect(page.locator(".errors .beyond")).to_have_text(["6e+4"])
    expect(page.locator("#case-body")).to_contain_text("<i>Dropout</i> is off.")

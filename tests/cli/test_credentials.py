"""No credential reaches the console or a stored file, by any route."""

import json
import subprocess

# They have no shape to be known by: only where they were given says what they are.
OPTION, JOINED, IN_URL, VARIABLE = "plumtree", "quince 'n' fig", "medlar77", "damson-jam"
LITERAL, SHAPED = "a greengage", "hf_" + "sloe" * 8
SECRETS = ["plumtree", "quince", "medlar77", "damson", "greengage", "sloesloe"]

LEAKS = f"""\
    print(*sys.argv[1:], os.environ["MY_API_KEY"], "{SHAPED}", sep="\\n")
    dict(password="{LITERAL}")[os.environ["MY_API_KEY"]]
"""
ENVIRONMENT = {"MY_API_KEY": VARIABLE, "RANKCHECK_KEEP": "kept"}


def leaks(folder, *outputs):
    texts = {"the console": "".join(outputs).encode()}
    for file in folder.rglob("*"):
        if file.suffix != ".py" and ".git" not in file.parts:
            texts[str(file)] = file.name.encode() + (file.read_bytes() if file.is_file() else b"")
    return [
        (name, each) for name, text in texts.items() for each in SECRETS if each.encode() in text
    ]


def test_a_watched_command_and_what_it_prints(rankcheck, build, tmp_path):
    (tmp_path / "train.py").write_text(f"import os, sys\nif True:\n{LEAKS}")
    arguments = ["--token", OPTION, f"--db-password={JOINED}", f"s3://me:{IN_URL}@store.invalid/a"]
    innocent = ["--tokenizer", "gpt2", "--max-tokens", "512"]
    command = [build / "bin/python", tmp_path / "train.py", *arguments, *innocent]
    run = rankcheck("watch", "--write-known=known.toml", "--", *command, env=ENVIRONMENT)
    report = rankcheck("report", run.out)
    assert (run.status, report.status) == (1, 0), run.output
    assert leaks(tmp_path, run.output, report.output) == []

    (case,) = run.cases
    assert case["rerun"].endswith(
        " train.py --token '***' '--db-password=***' 's3://me:***@store.invalid/a' "
        + " ".join(innocent)
    )
    assert "--tokenizer\ngpt2\n--max-tokens\n512\n" in case["log_tails"][0]
    traces = list(tmp_path.glob("kept/**/*.trace"))
    assert traces
    for trace in traces:
        assert all(json.loads(line) for line in trace.read_text().splitlines())


def test_a_shell_command_whose_text_names_the_case(rankcheck, tmp_path):
    run = rankcheck("watch", "--", "sh", "-c", f"HF_TOKEN={OPTION} false train.py")
    assert run.cases, run.output
    assert leaks(tmp_path, run.output) == []


def test_a_trainer_under_run_whose_frames_reach_the_summary(rankcheck, tmp_path):
    (tmp_path / "mine.py").write_text(f"import os, sys\ndef train(session):\n{LEAKS}")
    options = ["--trainer=mine.py", "--backend=gloo", "--ranks=1"]
    run = rankcheck("run", "lost-shuffle", *options, env=ENVIRONMENT)
    report = rankcheck("report", run.out)
    assert "KeyError: '***'" in run.stdout
    assert leaks(tmp_path, run.output, report.output) == []
    summary = (run.out / "summary.md").read_text()
    assert 'stack:       mine.py:4 in train: dict(password="***")' in summary
    assert "_rank" not in summary + run.stdout
    assert str(tmp_path) not in summary


def test_an_error_that_quotes_the_command_line(rankcheck, tmp_path):
    run = rankcheck("run", f"--seed=https://me:{IN_URL}@host.invalid")
    assert "found 'https://me:***@host.invalid'" in run.stderr
    assert leaks(tmp_path, run.output) == []


def test_the_build_of_a_bisection(rankcheck, tmp_path):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    for words in ("init", "commit --allow-empty -m good", "commit --allow-empty -m bad"):
        subprocess.run([*git, *words.split()], cwd=tmp_path, check=True)
    build = f"--build=echo fetching with $MY_API_KEY --token {OPTION} and {OPTION}; false"
    run = rankcheck("bisect", "--good=HEAD~", "--bad=HEAD", build, "--", "run", env=ENVIRONMENT)
    assert "fetching with *** --token *** and ***" in run.stderr
    assert list(tmp_path.glob("rankcheck-bisect/*/*.log"))
    assert leaks(tmp_path, run.output) == []


def test_a_report_on_results_that_were_stored_with_them(rankcheck, pytestconfig, tmp_path):
    stored = pytestconfig.rootpath / "tests/released/format-1/watch/results.json"
    results = json.loads(stored.read_bytes())
    for case in results["cases"]:
        case["rerun"] += f" --token {OPTION}"
        case["findings"][0]["message"] += f": {OPTION} was refused"
    (tmp_path / "old.json").write_text(json.dumps(results))
    run = rankcheck("report", "old.json", "--out=report")
    assert ": *** was refused" in (tmp_path / "report/summary.md").read_text()
    assert leaks(tmp_path / "report", run.output) == []

"""`rankcheck init` writes files that work, and loses none."""

import shutil
import tomllib


def test_the_adapter_says_what_is_left_to_do_and_then_gates(rankcheck, pytestconfig, tmp_path):
    assert rankcheck("init").status == 0
    run = rankcheck("run", "gradient-sync", "--ranks=2", "--backend=gloo")
    assert run.status != 0
    assert "call your training code from train()" in run.output

    adapter = tmp_path / "rankcheck_adapter.py"
    shutil.copy(pytestconfig.rootpath / "examples/python/plain_ddp.py", adapter)
    run = rankcheck("run", "gradient-sync", "--ranks=2")
    assert run.status == 0, run.output
    assert {case["backend"] for case in run.cases} == {"gloo", "virtual"}


def test_a_command_is_kept_word_for_word(rankcheck, tmp_path):
    command = ["python", "my train.py", '--name="é\\"', "--lr", "1e-3", "$HOME"]
    assert rankcheck("init", "--", *command).status == 0
    config = tomllib.loads((tmp_path / "rankcheck.toml").read_text())
    assert config["compare"]["command"] == command
    assert not (tmp_path / "rankcheck_adapter.py").exists()


def test_files_that_exist_are_kept(rankcheck, tmp_path):
    files = [tmp_path / "rankcheck.toml", tmp_path / "rankcheck_adapter.py"]
    for file in files:
        file.write_text("# mine\n")
    run = rankcheck("init")
    assert (run.status, "[run]" in run.stdout) == (0, True), run.output
    assert [file.read_text() for file in files] == ["# mine\n"] * 2


def test_a_credential_is_not_written_down(rankcheck, tmp_path):
    run = rankcheck("init", "--", "python", "train.py", "--api-key", "0123456789abcdef")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert "0123456789abcdef" not in run.output


def test_a_script_needs_a_command_from_somewhere(rankcheck):
    run = rankcheck("compare", "--")
    assert (run.status, "COMMAND is required" in run.stderr) == (2, True)

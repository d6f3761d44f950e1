"""How many ranks `watch` starts, if --ranks does not say."""

import pytest


@pytest.mark.parametrize("read", ["environ['RANK']", "getenv('LOCAL_RANK')", "getenv('RANK', '')"])
def test_a_script_that_needs_a_launcher_gets_two_ranks(watch, read):
    run = watch(f"import os\nassert int(os.{read}) == 0\n")
    [finding] = run.cases[0]["findings"]
    assert (run.cases[0]["ranks"], finding["rank"], finding["source"]) == (2, 1, "train.py:2")


ALONE = """
    weight = torch.ones(2, requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()
    print(os.getenv("WORLD_SIZE"), file=open("trained", "a"))
"""


def test_a_script_that_reads_its_rank_only_for_a_log_trains_once_and_alone(watch, tmp_path):
    run = watch("    import os, torch\n    print(os.getenv('RANK'))" + ALONE)
    assert (run.status, run.cases[0]["ranks"]) == (0, 1), run.output
    assert (tmp_path / "trained").read_text() == "None\n"


def test_a_script_that_cannot_be_started_twice_gets_no_verdict(watch):
    refuses = "    assert not os.path.exists('out')\n    os.makedirs('out', exist_ok=True)"
    run = watch(f"    import os, torch\n    os.getenv('RANK')\n{refuses}{ALONE}")
    assert run.status == 125, run.output
    assert "pass --ranks" in run.cases[0]["reason"]


def test_code_for_several_ranks_that_the_command_does_not_reach_is_no_pass(watch):
    optional = "    if '--distributed' in sys.argv:\n        torch.distributed.init_process_group()"
    script = f"    import os, sys, torch\n{optional}{ALONE}"
    run = watch(script)
    assert run.status == 125, run.output
    assert "has code for several ranks" in run.cases[0]["reason"]
    assert watch(script, "--ranks", 1).status == 0


def test_a_module_with_distributed_code_that_the_script_does_not_use_is_no_matter(watch, tmp_path):
    (tmp_path / "tools.py").write_text(
        "import torch\ndef connect(): torch.distributed.init_process_group()"
    )
    assert watch(f"    import os, torch, tools{ALONE}").status == 0
    assert watch(f"    import os, torch, tools\n    if False: tools.connect(){ALONE}").status == 125


def test_watch_under_a_launcher_is_refused(watch):
    launcher = {"RANK": 0, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "x", "MASTER_PORT": 1}
    run = watch("pass", env=launcher | {"MASTER_ADDR": "127.0.0.1"})
    assert run.status == 2
    assert "started by torchrun" in run.stderr

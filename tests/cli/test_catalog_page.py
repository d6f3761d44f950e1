"""The catalog's page and the examples of the pages about scenarios stay true."""

import json
import re
import runpy


def test_the_page_is_what_the_scenario_files_give(pytestconfig):
    script = runpy.run_path(str(pytestconfig.rootpath / "ci/catalog.py"))
    assert script["PAGE"].read_text() == script["page"](), "run ci/catalog.py"


def test_every_fault_of_the_executable_is_in_one_scenario(rankcheck, pytestconfig):
    sources = "".join(f.read_text() for f in pytestconfig.rootpath.glob("scenarios/faults/*.cpp"))
    built = re.findall(r'^ +\{"([a-z0-9-]+)",', sources, re.MULTILINE)
    scenarios = json.loads(rankcheck("list", "--json").stdout)
    assert sorted(built) == sorted(fault for each in scenarios for fault in each["faults"])


def test_every_scenario_can_be_planned_at_any_point_that_options_may_ask_for(rankcheck):
    ranks = ",".join(map(str, range(1, 65)))
    run = rankcheck("run", "--list", "--ranks", ranks, "--backend=gloo", "--strategy=single,dp,ddp")
    assert run.status == 0, run.stderr


def test_the_example_of_a_disruption_kills_at_each_file_operation(
    rankcheck, pytestconfig, tmp_path
):
    page = (pytestconfig.rootpath / "docs/files.md").read_text()
    example = re.search(r"## Scenario files.*?```toml\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "mine.toml").write_text(example)
    kept = tmp_path / "kept"
    run = rankcheck("run", "mine.toml", "--ranks=2", "--backend=gloo", env={"RANKCHECK_KEEP": kept})
    assert run.status == 0, run.output

    def read(pattern):
        return [file.read_text() for file in sorted(kept.glob(pattern))]

    kills = [re.findall(r"killed after the (\w+)", t) for t in read("*/disrupted-*/rank-0.trace")]
    assert kills == [["open"], ["fsync"], ["rename"]]
    resumes = [
        json.loads(job)["checkpoint"]["resume_step"] for job in read("*/recovered-*/job.json")
    ]
    assert resumes == [2, 4]

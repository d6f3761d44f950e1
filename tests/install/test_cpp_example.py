"""examples/cpp, built against an installation, and its GoogleTest suite."""

import json
import re
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/cpp"
ONE_TEST = "my_trainer/gradient_sync.ddp_virtual_2_fp32"

# A suite that takes the arguments of `rankcheck run` from its own command line.
ANY_TESTS = """
#include <rankcheck/gtest.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  rankcheck::register_tests("any", {argv + 1, argv + argc});
  return RUN_ALL_TESTS();
}
"""
ANY_TARGET = """
add_executable(any_tests any_tests.cpp)
target_link_libraries(any_tests PRIVATE rankcheck::gtest GTest::gtest)
add_executable(broken_trainer broken_trainer.cpp)
target_link_libraries(broken_trainer PRIVATE rankcheck::rankcheck)
"""

# Preloaded, it makes LibTorch seem to be a later release whose symbols all still fit.
LATER_TORCH = """
#include <map>
#include <string>

namespace caffe2 {
const std::map<std::string, std::string>& GetBuildOptions() {
  static const std::map<std::string, std::string> options = {{"TORCH_VERSION", "2.99.0"}};
  return options;
}
}
"""

KNOWN = """
format = 1
known = [
  { scenario = "gradient-sync", check = "gradient", kind = "unsynchronized", reason = "Meant." },
  { scenario = "gradient-sync", check = "replicas", kind = "weights", reason = "Meant." },
]
"""


@pytest.fixture(scope="module")
def built(prefix, cmake_cache, run, tmp_path_factory):
    """The example's build folder, which also has a trainer that never arms its reducer."""
    if not Path(cmake_cache.get("GTest_DIR", "none")).is_dir():
        pytest.skip("the example needs an installed GoogleTest")
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("cpp") / "my project")
    sound = (source / "trainer.cpp").read_text()
    broken = sound.replace("if (is_last) reducer->prepare_for_backward({loss});", "")
    assert broken != sound
    (source / "broken_trainer.cpp").write_text(broken)
    (source / "any_tests.cpp").write_text(ANY_TESTS)
    with (source / "CMakeLists.txt").open("a") as project:
        project.write(ANY_TARGET)

    cmake = cmake_cache["CMAKE_COMMAND"]
    keys = ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM", "GTest_DIR")
    options = [f"-D{key}={cmake_cache[key]}" for key in keys]
    run(cmake, "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=source)
    run(cmake, "--build", "build", "-j2", cwd=source)
    return source / "build"


@pytest.fixture
def any_tests(built, run, tmp_path):
    """Runs one scenario on gloo at 2 ranks as a suite, and returns its output."""

    def start(scenario, trainer, *options, status):
        axes = ["--backend=gloo", "--ranks=2", "--precision=fp32"]
        command = [built / "any_tests", scenario, "--trainer", trainer, *axes, *options]
        return run(*command, cwd=tmp_path, status=status)

    return start


def test_the_trainer_passes_all_that_it_supports(prefix, built, run, tmp_path):
    options = ["--trainer", built / "my_trainer", "--backend=gloo,virtual", "--ranks=3"]
    run(prefix / "bin/rankcheck", "run", *options, cwd=tmp_path)
    cases = json.loads((tmp_path / "rankcheck-results/results.json").read_bytes())["cases"]
    passed = {(case["scenario"], case["backend"]) for case in cases if case["verdict"] == "pass"}
    for scenario in ("fp16-gradient-buckets", "token-accumulation", "last-window", "sampler-epoch"):
        assert {(scenario, "gloo"), (scenario, "virtual")} <= passed


def test_a_trainer_that_loads_another_torch_is_refused(prefix, built, cmake_cache, run, tmp_path):
    (tmp_path / "later.cpp").write_text(LATER_TORCH)
    run(cmake_cache["CMAKE_CXX_COMPILER"], "-shared", "-fPIC", "later.cpp", cwd=tmp_path)
    command = [prefix / "bin/rankcheck", "run", "gradient-sync", "--trainer", built / "my_trainer"]
    output = run(*command, cwd=tmp_path, env={"LD_PRELOAD": tmp_path / "a.out"}, status=125)
    assert "has loaded another: rebuild it" in output


def test_ctest_discovers_each_case_and_runs_one(built, cmake_cache, run):
    ctest = cmake_cache["CMAKE_CTEST_COMMAND"]
    tests = json.loads(run(ctest, "--show-only=json-v1", cwd=built))["tests"]
    names = [test["name"] for test in tests]
    assert {ONE_TEST, "my_trainer/shuffle_seed.ddp_gloo_3_fp32"} <= set(names)
    assert len(set(names)) == len(names)
    assert "[  PASSED  ] 1 test." in run(ctest, "--verbose", "-R", ONE_TEST, cwd=built)


def test_a_bug_of_one_line_fails_with_a_command_that_shows_it(any_tests, built, run, tmp_path):
    output = any_tests("gradient-sync", built / "broken_trainer", status=1)
    assert "[  FAILED  ] any/gradient_sync.ddp_gloo_2_fp32" in output
    assert "has the gradient of this rank's samples alone" in output
    rerun = re.search(r"rerun: +(.*)", output)[1]
    assert "gradient/unsynchronized" in run("sh", "-c", rerun, cwd=tmp_path, status=1)


def test_a_known_case_and_an_unsupported_one_are_skipped(any_tests, built, tmp_path):
    (tmp_path / "it's known.toml").write_text(KNOWN)
    options = ["--fault=no-sync-on-last", "--known=it's known.toml"]
    output = any_tests("gradient-sync", "reference", *options, status=0)
    assert "[  SKIPPED ] 1 test" in output
    assert "KNOWN" in output

    output = any_tests("metric-key-order", built / "my_trainer", status=0)
    assert "[  SKIPPED ] 1 test" in output
    assert "does not support validation" in output


def test_no_verdict_is_a_failure(any_tests):
    output = any_tests("gradient-sync", shutil.which("true"), status=1)
    assert "[  FAILED  ] any/gradient_sync.ddp_gloo_2_fp32" in output

    output = any_tests("gradient-synk", "reference", status=1)
    assert "[  FAILED  ] any/rankcheck.lists_its_cases" in output
    assert "did you mean 'gradient-sync'?" in output

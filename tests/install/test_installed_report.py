"""An installation renders reports with its own copy of the package."""

import json


def test_a_moved_installation_writes_a_report(prefix, run, tmp_path):
    results = {"tool": "rankcheck", "format": 1, "command": "run", "complete": True, "cases": []}
    (tmp_path / "results.json").write_text(json.dumps(results))
    output = run(prefix / "bin/rankcheck", "report", tmp_path, env={"PATH": "/usr/bin:/bin"})
    assert "No full verdict: no cases" in output
    assert "<h1" in (tmp_path / "report.html").read_text()
    assert not (prefix / "share/rankcheck/reports").is_symlink()

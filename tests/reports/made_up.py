"""Results to render, as docs/files.md describes them."""

import json

AXES = {"strategy": "ddp", "backend": "gloo", "ranks": 2, "precision": "fp32"}


def finding(name="gradient/scaled", **keys):
    check, kind = name.split("/")
    message = "head.weight is 2.00 times the expected gradient"
    return {"check": check, "kind": kind, "rank": 0, "step": 1, "message": message} | keys


def case(scenario="scaled-loss", verdict="pass", **keys):
    """A `fail` or a `known` has a finding, unless it is given its own."""
    axes = {name: keys.get(name, value) for name, value in AXES.items()}
    return {
        "id": ".".join(map(str, [scenario, *axes.values()])),
        "scenario": scenario,
        "trainer": "reference",
        **axes,
        "seed": 0,
        "verdict": verdict,
        "seconds": 0.25,
        "rerun": f"rankcheck run {scenario} --ranks {axes['ranks']}",
        "findings": [finding()] if verdict in ("fail", "known") else [],
        "known": {"gradient/scaled": "in the baseline"} if verdict == "known" else {},
        "judged": ["completion", "loss", "gradient"] if verdict not in ("skip", "error") else [],
    } | keys


def steps(*errors):
    """Exhibits with these gradient errors, against a tolerance of 1e-5."""
    figures = [
        {"step": step, "loss": 2 / (step + 1), "oracle_loss": 1 / (step + 1)}
        | {"gradient_error": error, "gradient_tolerance": 1e-5}
        for step, error in enumerate(errors)
    ]
    return {"steps": figures, "collectives": None}


def shard(index, count):
    return {"shard": {"index": index, "count": count}}


def write_results(folder, cases, **keys):
    results = {"tool": "rankcheck", "format": 1, "command": "run", "complete": True}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results | {"cases": list(cases)} | keys))
    return folder

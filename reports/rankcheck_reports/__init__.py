"""What `rankcheck report` runs: results.json in, report.html and summary.md out.

It renders the verdicts that runs reached, and judges no case itself. None of it is a public API.
"""

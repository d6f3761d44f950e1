# Copy to .gitlab-ci.yml. What runs is in your rankcheck.toml: see docs/gating.md.
#
# It expects torch and your trainer's packages in requirements.txt, and a CI/CD variable
# RANKCHECK_SOURCE that tells pip where rankcheck is: a git+ URL, pinned to a tag or a commit.
stages: [build, test, report]

default:
  image: python:3.12-bookworm

# rankcheck is compiled against your torch, so its wheel is built once and kept until either
# changes. Pin torch in requirements.txt.
rankcheck-wheel:
  stage: build
  cache:
    key:
      prefix: rankcheck
      files: [requirements.txt]
    paths: [wheel]
  script:
    - |
      built_from=$(echo "$RANKCHECK_SOURCE" | sha256sum)
      if [ "$(cat wheel/built-from 2>/dev/null)" != "$built_from" ]; then
        rm -rf wheel
        pip install --requirement requirements.txt scikit-build-core cmake ninja
        pip wheel --no-build-isolation --no-deps --wheel-dir wheel "$RANKCHECK_SOURCE"
        echo "$built_from" > wheel/built-from
      fi
  artifacts:
    paths: [wheel]

rankcheck:
  stage: test
  parallel: 4
  script:
    - pip install --requirement requirements.txt wheel/*.whl
    - rankcheck run --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX"
  artifacts:
    when: always
    paths: [shards]
    reports:
      junit: shards/*/junit.xml

# This job only renders. The `rankcheck` jobs are the gate.
rankcheck-report:
  stage: report
  when: always
  script:
    - pip install --requirement requirements.txt wheel/*.whl
    - rankcheck report shards --out report
  artifacts:
    expose_as: rankcheck report
    paths: [report/report.html]

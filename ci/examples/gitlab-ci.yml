# Copy to .gitlab-ci.yml. What runs is in your rankcheck.toml: see docs/gating.md.
#
# It expects torch and your trainer's packages in requirements.txt, and a CI/CD variable
# RANKCHECK_SOURCE that tells pip where rankcheck is: a git+ URL, pinned to a tag or a commit.
stages: [build, test, report]

default:
  image: python:3.12-bookworm

variables:
  RANKCHECK_CACHE: $CI_PROJECT_DIR/.rankcheck/parts

# The wheel, and the parts for your torch, are built once and kept until either changes. Pin torch
# in requirements.txt.
rankcheck-build:
  stage: build
  cache:
    key:
      prefix: rankcheck
      files: [requirements.txt]
    paths: [.rankcheck]
  script:
    - |
      built_from=$(echo "$RANKCHECK_SOURCE" | sha256sum)
      if [ "$(cat .rankcheck/built-from 2>/dev/null)" != "$built_from" ]; then
        rm -rf .rankcheck
        pip wheel --no-deps --wheel-dir .rankcheck "$RANKCHECK_SOURCE"
        pip install --requirement requirements.txt .rankcheck/*.whl
        rankcheck build library
        echo "$built_from" > .rankcheck/built-from
      fi
  artifacts:
    paths: [.rankcheck]

.with-torch:
  stage: test
  before_script:
    - pip install --requirement requirements.txt .rankcheck/*.whl

# Of the next three jobs, keep those that you have a use for.

rankcheck:
  extends: .with-torch
  parallel: 2
  script:
    - rankcheck run --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX"
  artifacts:
    when: always
    paths: [shards]
    reports:
      junit: shards/*/junit.xml

rankcheck-script:
  extends: .with-torch
  script:
    - rankcheck compare --ranks 2 --backend virtual --out compared -- python train.py
  artifacts:
    when: always
    paths: [compared]
    reports:
      junit: compared/junit.xml

multi-gpu-tests:
  extends: .with-torch
  script:
    - rankcheck exec --gpus 4 -- pytest tests/multi_gpu

# This job only renders, and needs no torch. The `rankcheck` jobs are the gate.
rankcheck-report:
  stage: report
  when: always
  script:
    - pip install .rankcheck/*.whl
    - rankcheck report shards --out report
  artifacts:
    expose_as: rankcheck report
    paths: [report/report.html]

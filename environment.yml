# The `cpu` environment: CPU-only torch, a compiler and every library. `make` creates it.
name: rankcheck
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.14
  - numpy
  - gxx_linux-64=14
  - cmake>=3.25
  - ninja
  - ccache
  - fmt
  - nlohmann_json
  - tomlplusplus
  - cli11
  - gtest
  - gmock
  - benchmark
  - pip
  - pytest
  - pytest-xdist
  - scikit-build-core

# `make build` runs this with the right environment; docs/install.md covers running it by hand.
cmake_minimum_required(VERSION 3.25)

set(version_header harness/api/rankcheck/version.h)
file(STRINGS ${version_header} version REGEX "kVersion = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_header})
project(rankcheck VERSION ${version} LANGUAGES NONE)

option(RANKCHECK_TESTS "Build the tests" OFF)
option(RANKCHECK_BENCHMARKS "Offer the target `benchmarks`" OFF)
set(RANKCHECK_NCCL AUTO CACHE STRING "Build the nccl and gloo-cuda backends: AUTO, ON or OFF")
set_property(CACHE RANKCHECK_NCCL PROPERTY STRINGS AUTO ON OFF)

# rankcheck is a command that needs no LibTorch, and the parts that link it. A wheel has the command
# alone, with a copy of this project, from which python/rankcheck/_parts builds the parts later.
set(RANKCHECK_SCOPE all CACHE STRING "What to build: all, command or parts")
mark_as_advanced(RANKCHECK_SCOPE)
string(COMPARE NOTEQUAL "${RANKCHECK_SCOPE}" parts WITH_COMMAND)
string(COMPARE NOTEQUAL "${RANKCHECK_SCOPE}" command WITH_PARTS)

include(cmake/prerequisites.cmake)
if(WITH_PARTS)
  include(cmake/find_torch.cmake)
endif()
include(cmake/find_libraries.cmake)
stop_if_any_missing()

include(cmake/libraries.cmake)
include(cmake/compiler.cmake)
include(cmake/sources.cmake)
include(cmake/layout.cmake)

# What the command shares with the ranks and the judge.
glob_sources(sources harness/support harness/job harness/trace harness/findings
             harness/checks/liveness harness/checks/reference harness/launch
             EXCEPT harness/launch/cluster/)
add_library(rankcheck_core STATIC ${sources})
compile_without_torch(rankcheck_core)
target_link_libraries(rankcheck_core PUBLIC harness_headers)

if(WITH_COMMAND)
  include(cmake/command.cmake)
  include(cmake/installation.cmake)
endif()
if(WITH_PARTS)
  include(cmake/torch.cmake)
  include(cmake/parts.cmake)
endif()

if(RANKCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(RANKCHECK_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()

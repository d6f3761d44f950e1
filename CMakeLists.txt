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

include(cmake/prerequisites.cmake)
include(cmake/find_torch.cmake)
include(cmake/find_libraries.cmake)
stop_if_any_missing()

include(cmake/torch.cmake)
include(cmake/libraries.cmake)
include(cmake/compiler.cmake)
include(cmake/sources.cmake)
include(cmake/layout.cmake)

# Without LibTorch: the command, and what it shares with the ranks and the judge.

# What differs from one installation to the next is in one source, so that ccache has all the others.
set(installation harness/support/torch_build.cpp)
glob_sources(sources harness/support harness/job harness/trace harness/findings harness/checks
             harness/catalog harness/results harness/launch EXCEPT ${installation})
add_library(rankcheck_core STATIC ${sources} ${installation})
compile_without_torch(rankcheck_core)
target_link_libraries(rankcheck_core PUBLIC harness_headers PRIVATE toml_headers)
set_property(SOURCE ${installation} PROPERTY COMPILE_DEFINITIONS
             RANKCHECK_TORCH_VERSION="${TORCH_VERSION}" RANKCHECK_TORCH_CUDA="${TORCH_CUDA}"
             RANKCHECK_TORCH_PACKAGE="${INSTALLED_TORCH}" RANKCHECK_PYTHON="${INSTALLED_PYTHON}")

glob_sources(sources harness/commands harness/cli EXCEPT harness/cli/main.cpp)
add_library(rankcheck_commands STATIC ${sources})
compile_without_torch(rankcheck_commands)
target_link_libraries(rankcheck_commands PUBLIC rankcheck_core CLI11::CLI11)

add_executable(rankcheck_cli harness/cli/main.cpp)
compile_without_torch(rankcheck_cli)
target_link_libraries(rankcheck_cli PRIVATE rankcheck_commands)
set_target_properties(rankcheck_cli PROPERTIES OUTPUT_NAME rankcheck)
place(rankcheck_cli bin)

# The shim is preloaded into other people's programs, so it brings no C++ runtime with it.
glob_sources(sources harness/rank/shim)
add_library(rankcheck_shim SHARED ${sources})
target_include_directories(rankcheck_shim PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(rankcheck_shim PRIVATE -fno-exceptions)
target_link_libraries(rankcheck_shim PRIVATE ${CMAKE_DL_LIBS})
target_link_options(rankcheck_shim PRIVATE LINKER:--as-needed)
set_target_properties(rankcheck_shim PROPERTIES INSTALL_RPATH "")
place(rankcheck_shim lib/rankcheck)

# The stand-ins for CUDA and NCCL are preloaded too. Under the driver's name, they also answer the
# libraries that load the driver themselves.
glob_sources(sources harness/backends/stand_ins EXCEPT harness/backends/stand_ins/nvml/)
add_library(rankcheck_stand_ins SHARED ${sources})
target_include_directories(rankcheck_stand_ins PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(rankcheck_stand_ins PRIVATE -O2)
target_link_libraries(rankcheck_stand_ins PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_options(rankcheck_stand_ins PRIVATE -static-libstdc++ LINKER:-soname,libcuda.so.1
  LINKER:-Bsymbolic "LINKER:--version-script,${PROJECT_SOURCE_DIR}/harness/backends/stand_ins/exports.map")
set_target_properties(rankcheck_stand_ins PROPERTIES NO_SONAME ON INSTALL_RPATH "")
place(rankcheck_stand_ins lib/rankcheck)

add_library(rankcheck_nvml SHARED harness/backends/stand_ins/nvml/nvml.cpp)
target_link_options(rankcheck_nvml PRIVATE LINKER:-soname,libnvidia-ml.so.1 LINKER:--as-needed)
set_target_properties(rankcheck_nvml PROPERTIES NO_SONAME ON INSTALL_RPATH "")
place(rankcheck_nvml lib/rankcheck)
add_dependencies(rankcheck_stand_ins rankcheck_nvml)

# With LibTorch: the library that trainers link and Python loads, and the judge.

set(store_client harness/backends/store_client/main.cpp)
set(elsewhere harness/backends/stand_ins/ ${store_client})
if(WITH_NCCL)
  glob_sources(sources harness/backends EXCEPT harness/backends/no_cuda/ ${elsewhere})
else()
  glob_sources(sources harness/backends EXCEPT harness/backends/cuda/ ${elsewhere})
endif()
add_library(rankcheck_backends OBJECT ${sources})
compile_with_torch(rankcheck_backends)
target_link_libraries(rankcheck_backends PUBLIC harness_headers torch_backends)

# It holds all of the core, so that a process which links it has one copy of the core's state.
glob_sources(sources harness/rank EXCEPT harness/rank/shim/ harness/rank/hardware/)
add_library(rankcheck SHARED ${sources})
add_library(rankcheck::rankcheck ALIAS rankcheck)
compile_with_torch(rankcheck)
target_link_libraries(rankcheck PUBLIC api_headers torch_libraries
  PRIVATE rankcheck_backends "$<LINK_LIBRARY:WHOLE_ARCHIVE,rankcheck_core>" ${CMAKE_DL_LIBS})
target_link_options(rankcheck PRIVATE LINKER:--no-undefined)
add_dependencies(rankcheck rankcheck_stand_ins)
place(rankcheck lib)

glob_sources(sources harness/oracle EXCEPT harness/oracle/main.cpp)
add_library(rankcheck_oracle STATIC ${sources})
compile_with_torch(rankcheck_oracle)
target_link_libraries(rankcheck_oracle PUBLIC rankcheck harness_headers)

add_executable(rankcheck-judge harness/oracle/main.cpp)
compile_with_torch(rankcheck-judge)
target_link_libraries(rankcheck-judge PRIVATE rankcheck_oracle)
place(rankcheck-judge libexec)

add_executable(rankcheck-rendezvous ${store_client})
compile_with_torch(rankcheck-rendezvous)
target_link_libraries(rankcheck-rendezvous PRIVATE rankcheck harness_headers)
place(rankcheck-rendezvous libexec)

glob_sources(sources harness/rank/hardware EXCEPT harness/rank/hardware/main.cpp)
add_library(rankcheck_hardware STATIC ${sources})
compile_with_torch(rankcheck_hardware)
target_link_libraries(rankcheck_hardware PUBLIC rankcheck harness_headers)

add_executable(rankcheck-validator harness/rank/hardware/main.cpp)
compile_with_torch(rankcheck-validator)
target_link_libraries(rankcheck-validator PRIVATE rankcheck_hardware)
place(rankcheck-validator libexec)

# The reference trainer is held to what a user's trainer has: no harness/ on its include path.

glob_sources(sources reference_trainer EXCEPT reference_trainer/main.cpp)
add_library(reference_trainer STATIC ${sources})
compile_with_torch(reference_trainer)
include_only(reference_trainer PUBLIC "${PROJECT_SOURCE_DIR}/reference_trainer")
target_link_libraries(reference_trainer PUBLIC rankcheck::rankcheck fmt_library)

add_executable(rankcheck-reference reference_trainer/main.cpp)
compile_with_torch(rankcheck-reference)
target_link_libraries(rankcheck-reference PRIVATE reference_trainer)
place(rankcheck-reference libexec)

glob_sources(sources scenarios/faults)
add_executable(rankcheck-faults ${sources})
compile_with_torch(rankcheck-faults)
target_link_libraries(rankcheck-faults PRIVATE reference_trainer harness_headers)
place(rankcheck-faults libexec)

# All but the tests.
add_custom_target(product DEPENDS rankcheck_cli rankcheck_shim rankcheck-judge rankcheck-rendezvous
                                  rankcheck-validator rankcheck-reference rankcheck-faults)

if(RANKCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(RANKCHECK_BENCHMARKS)
  add_subdirectory(benchmarks)
  target_link_libraries(all_reduce_timing PRIVATE rankcheck_hardware)
endif()

# How rankcheck's own code is compiled. Most choices here serve compile time.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The arithmetic happens inside LibTorch, so optimizing harder would only slow the build.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

# Executables get -fPIC too: a precompiled header serves only code that has its very flags.
add_compile_options(-fPIC -pthread -Wall -Wextra)
add_link_options(-pthread)

# These settings let ccache serve precompiled headers, and serve one checkout from another's work.
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_DEPEND=1 CCACHE_INODECACHE=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      "${CCACHE_PROGRAM}")
endif()

add_library(api_headers INTERFACE)
target_include_directories(api_headers INTERFACE "${PROJECT_SOURCE_DIR}/harness/api")

add_library(harness_headers INTERFACE)
target_include_directories(harness_headers INTERFACE "${PROJECT_SOURCE_DIR}")
target_link_libraries(harness_headers INTERFACE api_headers fmt_library nlohmann_json::nlohmann_json)

set(empty_source "${PROJECT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT "${empty_source}" CONTENT "")

add_library(core_pch OBJECT "${empty_source}")
target_link_libraries(core_pch PRIVATE harness_headers)
target_precompile_headers(core_pch PRIVATE
  <algorithm> <chrono> <filesystem> <functional> <map> <optional> <ranges> <set> <span> <string>
  <variant> <vector> <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)

add_library(torch_pch OBJECT "${empty_source}")
target_link_libraries(torch_pch PRIVATE harness_headers torch_libraries)
target_precompile_headers(torch_pch PRIVATE
  <ATen/ATen.h> <torch/csrc/distributed/c10d/ProcessGroup.hpp> <torch/library.h>
  <torch/nn/module.h> <torch/optim/optimizer.h> <filesystem> <ranges> <fmt/format.h> <fmt/ranges.h>
  <nlohmann/json.hpp>)

set_property(TARGET core_pch torch_pch PROPERTY CXX_COMPILER_LAUNCHER
             sh "${CMAKE_CURRENT_LIST_DIR}/without_stale_pch" ${CMAKE_CXX_COMPILER_LAUNCHER})

function(compile_without_torch target)
  target_precompile_headers(${target} REUSE_FROM core_pch)
endfunction()

function(compile_with_torch target)
  target_precompile_headers(${target} REUSE_FROM torch_pch)
  target_link_libraries(${target} PRIVATE torch_libraries)
endfunction()

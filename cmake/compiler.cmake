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
# A part is compiled once, and perhaps where ccache could not write.
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND WITH_COMMAND AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_DEPEND=1 CCACHE_INODECACHE=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      "${CCACHE_PROGRAM}")
endif()

add_library(api_headers INTERFACE)
target_include_directories(api_headers INTERFACE "${PROJECT_SOURCE_DIR}/harness/api")

add_library(harness_headers INTERFACE)
target_include_directories(harness_headers INTERFACE "${PROJECT_SOURCE_DIR}")
target_link_libraries(harness_headers INTERFACE api_headers fmt_library nlohmann_json_headers)

set(empty_source "${PROJECT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT "${empty_source}" CONTENT "")

function(add_precompiled_header target)
  add_library(${target} OBJECT "${empty_source}")
  target_link_libraries(${target} PRIVATE harness_headers)
  target_precompile_headers(${target} PRIVATE ${ARGN}
    <filesystem> <ranges> <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)
  set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
    sh "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/without_stale_pch" ${CMAKE_CXX_COMPILER_LAUNCHER})
endfunction()

add_precompiled_header(core_pch
  <algorithm> <chrono> <functional> <map> <optional> <set> <span> <string> <variant> <vector>)

function(compile_without_torch target)
  target_precompile_headers(${target} REUSE_FROM core_pch)
endfunction()

# Third-party libraries: an installed copy if there is one, a pinned download otherwise.

include(FetchContent)

# Puts `folder` on a target's include path under its own name, without the folders beside it.
function(include_only target scope folder)
  cmake_path(GET folder FILENAME name)
  set(parent "${PROJECT_BINARY_DIR}/include/only_${name}")
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${folder}" "${parent}/${name}" SYMBOLIC)
  target_include_directories(${target} ${scope} "${parent}")
endfunction()

# -DFETCHCONTENT_SOURCE_DIR_<PACKAGE>=FOLDER stands in for the download.
function(find_or_fetch package)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OLDEST;DEBIAN;GITHUB;TAG;SHA256" "")
  string(TOUPPER "FETCHCONTENT_SOURCE_DIR_${package}" given_source)
  if(NOT ${given_source})
    find_package(${package} ${arg_OLDEST} CONFIG QUIET GLOBAL HINTS "${TORCH_PREFIX}")
    if(${package}_FOUND)
      message(STATUS "Found ${package} ${${package}_VERSION}: ${${package}_DIR}")
      return()
    endif()
    message(NOTICE "Downloading ${package} ${arg_TAG}. With no network, install ${arg_OLDEST} or "
                   "newer instead; on Debian or Ubuntu: apt-get install ${arg_DEBIAN}")
  endif()
  # Added by hand, so that its own targets and install rules stay out of rankcheck's.
  FetchContent_Declare(${package} SOURCE_SUBDIR added-below
    URL "https://github.com/${arg_GITHUB}/archive/refs/tags/${arg_TAG}.tar.gz"
    URL_HASH SHA256=${arg_SHA256})
  FetchContent_MakeAvailable(${package})
  FetchContent_GetProperties(${package} SOURCE_DIR source BINARY_DIR binary)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  add_subdirectory("${source}" "${binary}" EXCLUDE_FROM_ALL SYSTEM)
endfunction()

# PyPI's torch brings fmt's headers along, and they shadow any other copy wherever LibTorch is
# included. Using them everywhere keeps the program to one version.
add_library(fmt_library INTERFACE IMPORTED)
if(EXISTS "${TORCH_PACKAGE}/include/fmt/format.h")
  include_only(fmt_library INTERFACE "${TORCH_PACKAGE}/include/fmt")
  target_compile_definitions(fmt_library INTERFACE FMT_HEADER_ONLY=1)
else()
  find_or_fetch(fmt OLDEST 9 DEBIAN libfmt-dev GITHUB fmtlib/fmt TAG 12.1.0
    SHA256 ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)
  # The compiled library saves a third of the build. It is used only where it lies beside LibTorch,
  # as under conda, and so is found wherever that is.
  if(EXISTS "${TORCH_LIBRARY_DIR}/libfmt.so" AND fmt_DIR STREQUAL "${TORCH_LIBRARY_DIR}/cmake/fmt")
    target_link_libraries(fmt_library INTERFACE fmt::fmt)
  else()
    target_link_libraries(fmt_library INTERFACE fmt::fmt-header-only)
  endif()
endif()

find_or_fetch(nlohmann_json OLDEST 3.11 DEBIAN nlohmann-json3-dev GITHUB nlohmann/json TAG v3.12.0
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
find_or_fetch(CLI11 OLDEST 2.1 DEBIAN libcli11-dev GITHUB CLIUtils/CLI11 TAG v2.7.2
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
find_or_fetch(tomlplusplus OLDEST 3.3 DEBIAN libtomlplusplus-dev GITHUB marzer/tomlplusplus
  TAG v3.3.0 SHA256 fc1a5eb410f3c67e90e5ad1264a1386d020067cfb01b633cc8c0441789aa6cf2)

# Debian's target links a shared library, which a wheel would then need wherever it goes.
get_target_property(toml_include_dirs tomlplusplus::tomlplusplus INTERFACE_INCLUDE_DIRECTORIES)
add_library(toml_headers INTERFACE IMPORTED)
target_include_directories(toml_headers INTERFACE ${toml_include_dirs})

if(RANKCHECK_TESTS)
  find_or_fetch(GTest OLDEST 1.12 DEBIAN libgmock-dev GITHUB google/googletest TAG v1.17.0
    SHA256 65fab701d9829d38cb77c14acdc431d2108bfdbf8979e40eb8ae567edf10b27c)
endif()

if(RANKCHECK_BENCHMARKS)
  set(BENCHMARK_ENABLE_TESTING OFF)
  find_or_fetch(benchmark OLDEST 1.7 DEBIAN libbenchmark-dev GITHUB google/benchmark TAG v1.9.4
    SHA256 b334658edd35efcf06a99d9be21e4e93e092bd5f95074c1673d5c8705d95c104)
endif()

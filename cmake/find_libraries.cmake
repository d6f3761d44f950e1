# Third-party libraries. Each comes from the first of these that has it: pip's build environment, an
# installed copy, the distribution's package, which is unpacked into the build tree, and a pinned
# release on GitHub. libraries.cmake makes targets of what is found.

# Unpacks a release into `folder`, or sets `error`.
function(download_release error folder url sha256)
  file(DOWNLOAD "${url}" "${folder}.tar.gz" STATUS status INACTIVITY_TIMEOUT 10 TIMEOUT 120
       TLS_VERIFY ON)
  list(POP_FRONT status failed)
  if(NOT failed)
    file(SHA256 "${folder}.tar.gz" actual)
    if(actual STREQUAL sha256)
      file(ARCHIVE_EXTRACT INPUT "${folder}.tar.gz" DESTINATION "${folder}.partial")
      file(GLOB top "${folder}.partial/*")
      file(RENAME "${top}" "${folder}")
      return()
    endif()
    set(status "its hash is not the pinned one")
  endif()
  set(${error} "${status}" PARENT_SCOPE)
endfunction()

# Sets `variable` to the headers of the distribution's package, if that is new enough.
function(unpack_headers variable oldest debian_name)
  set(folder "${PROJECT_BINARY_DIR}/downloads/${debian_name}")
  find_program(apt_get apt-get NO_CACHE)
  if(apt_get AND NOT FETCHCONTENT_FULLY_DISCONNECTED AND NOT EXISTS "${folder}")
    message(STATUS "Unpacking the distribution's ${debian_name}")
    execute_process(COMMAND bash "${PROJECT_SOURCE_DIR}/ci/unpack-packages" "${folder}" ${debian_name}
                    TIMEOUT 120 OUTPUT_QUIET ERROR_QUIET)
  endif()
  file(GLOB_RECURSE version_file "${folder}/*ersion.cmake")
  if(version_file)
    include(${version_file})
    if(PACKAGE_VERSION VERSION_GREATER_EQUAL oldest)
      set(${variable} "${folder}/usr/include" PARENT_SCOPE)
    endif()
  endif()
endfunction()

# For a library that is used as HEADERS alone, sets `package`_HEADERS. That argument is its own
# package's target, and WHEEL their folder within site-packages. Any other library is added to
# LIBRARIES_TO_BUILD, with `package`_SOURCES, unless a copy is installed.
# -DFETCHCONTENT_SOURCE_DIR_<PACKAGE>=FOLDER stands in for all of these places, and
# -DFETCHCONTENT_FULLY_DISCONNECTED=ON forbids downloads.
function(find_or_fetch package)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADERS;WHEEL;OLDEST;DEBIAN;GITHUB;TAG;SHA256" "")
  string(TOUPPER "FETCHCONTENT_SOURCE_DIR_${package}" given_source)
  set(folder "${${given_source}}")
  set(headers "")
  if(NOT folder)
    if(SKBUILD AND arg_WHEEL)
      find_file(in_wheel "${arg_WHEEL}" PATHS ${CMAKE_PREFIX_PATH} NO_DEFAULT_PATH NO_CACHE)
    endif()
    if(in_wheel)
      cmake_path(GET in_wheel PARENT_PATH headers)
    else()
      find_package(${package} ${arg_OLDEST} CONFIG QUIET GLOBAL HINTS "${TORCH_PREFIX}")
      if(${package}_FOUND AND arg_HEADERS)
        get_target_property(headers ${arg_HEADERS} INTERFACE_INCLUDE_DIRECTORIES)
        list(GET headers 0 headers)
      elseif(arg_HEADERS)
        unpack_headers(headers ${arg_OLDEST} ${arg_DEBIAN})
      endif()
    endif()
    if(headers OR ${package}_FOUND)
      message(STATUS "Found ${package} ${${package}_VERSION} ${headers}")
      set(${package}_HEADERS "${headers}" PARENT_SCOPE)
      return()
    endif()
    set(folder "${PROJECT_BINARY_DIR}/downloads/${package}-${arg_TAG}")
  endif()

  # After one download has failed, the others would only take as long to fail.
  get_property(error GLOBAL PROPERTY download_error)
  if(FETCHCONTENT_FULLY_DISCONNECTED)
    set(error "FETCHCONTENT_FULLY_DISCONNECTED is on")
  elseif(${given_source})
    set(error "${folder} has no CMakeLists.txt")
  elseif(NOT error AND NOT EXISTS "${folder}")
    message(STATUS "Downloading ${package} ${arg_TAG}")
    download_release(error "${folder}"
      "https://github.com/${arg_GITHUB}/archive/refs/tags/${arg_TAG}.tar.gz" ${arg_SHA256})
    set_property(GLOBAL PROPERTY download_error "${error}")
  endif()
  if(NOT EXISTS "${folder}/CMakeLists.txt")
    note_missing("${package} ${arg_OLDEST} or newer, which is not installed and was not downloaded "
                 "(${error}). On Debian or Ubuntu: apt-get install ${arg_DEBIAN}")
  endif()
  if(arg_HEADERS)
    set(${package}_HEADERS "${folder}/include" PARENT_SCOPE)
  else()
    set(${package}_SOURCES "${folder}" PARENT_SCOPE)
    set(LIBRARIES_TO_BUILD ${LIBRARIES_TO_BUILD} ${package} PARENT_SCOPE)
  endif()
endfunction()

# PyPI's torch brings fmt's headers along, and they shadow any other copy wherever LibTorch is
# included. Using them everywhere keeps the program to one version.
if(WITH_PARTS AND EXISTS "${TORCH_PACKAGE}/include/fmt/format.h")
  set(fmt_HEADERS "${TORCH_PACKAGE}/include")
elseif(NOT WITH_COMMAND)
  set(fmt_HEADERS "${RANKCHECK_HEADERS}")
elseif(TORCH_PACKAGE OR NOT WITH_PARTS) # If torch is missing, there is no telling.
  find_or_fetch(fmt HEADERS fmt::fmt-header-only WHEEL cmeel.prefix/include/fmt
    OLDEST 9 DEBIAN libfmt-dev GITHUB fmtlib/fmt TAG 12.1.0
    SHA256 ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)
endif()

if(NOT WITH_COMMAND)
  set(nlohmann_json_HEADERS "${RANKCHECK_HEADERS}") # The installation has a copy.
  return()
endif()

find_or_fetch(nlohmann_json HEADERS nlohmann_json::nlohmann_json
  WHEEL nlohmann_json/include/nlohmann
  OLDEST 3.11 DEBIAN nlohmann-json3-dev GITHUB nlohmann/json TAG v3.12.0
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
find_or_fetch(CLI11 HEADERS CLI11::CLI11
  OLDEST 2.1 DEBIAN libcli11-dev GITHUB CLIUtils/CLI11 TAG v2.7.2
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
find_or_fetch(tomlplusplus HEADERS tomlplusplus::tomlplusplus
  OLDEST 3.3 DEBIAN libtomlplusplus-dev GITHUB marzer/tomlplusplus TAG v3.3.0
  SHA256 fc1a5eb410f3c67e90e5ad1264a1386d020067cfb01b633cc8c0441789aa6cf2)

# Looking for these two takes a compiler.
if(RANKCHECK_TESTS AND CMAKE_CXX_COMPILER_LOADED)
  find_or_fetch(GTest OLDEST 1.12 DEBIAN libgmock-dev GITHUB google/googletest TAG v1.17.0
    SHA256 65fab701d9829d38cb77c14acdc431d2108bfdbf8979e40eb8ae567edf10b27c)
endif()
if(RANKCHECK_BENCHMARKS AND CMAKE_CXX_COMPILER_LOADED)
  find_or_fetch(benchmark OLDEST 1.7 DEBIAN libbenchmark-dev GITHUB google/benchmark TAG v1.9.4
    SHA256 b334658edd35efcf06a99d9be21e4e93e092bd5f95074c1673d5c8705d95c104)
endif()

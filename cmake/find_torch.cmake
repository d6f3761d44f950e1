# Finds LibTorch by asking Python. find_package(Torch) would demand nvcc from anyone who has PyPI's
# torch, and rankcheck has no CUDA kernels to compile. torch.cmake makes targets of what is found.

set(Python_FIND_UNVERSIONED_NAMES FIRST) # The `python` that the shell would start.
find_package(Python 3.11 COMPONENTS Interpreter)
if(NOT Python_FOUND)
  note_missing("Python 3.11 or newer, with torch 2.11 or newer. -DPython_EXECUTABLE=PATH names it.")
  return()
endif()

execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/describe_torch.py"
  OUTPUT_VARIABLE description ERROR_VARIABLE error RESULT_VARIABLE failed
  ERROR_STRIP_TRAILING_WHITESPACE)
if(failed)
  note_missing(
    "The torch that you use, 2.11 or newer. ${Python_EXECUTABLE} cannot import one: ${error}. "
    "Install torch first, or choose the interpreter with -DPython_EXECUTABLE=PATH.")
  return()
endif()
foreach(key version package library_dir cuda has_gloo has_nccl has_cxx11_abi)
  string(TOUPPER "TORCH_${key}" variable)
  string(JSON ${variable} GET "${description}" ${key})
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_PACKAGE}/version.py")
message(STATUS "Found torch ${TORCH_VERSION}: ${TORCH_PACKAGE}")

if(TORCH_VERSION VERSION_LESS 2.11)
  note_missing("torch 2.11 or newer. ${TORCH_PACKAGE} is ${TORCH_VERSION}.")
endif()
if(NOT TORCH_HAS_GLOO)
  note_missing("A torch with Gloo. ${TORCH_PACKAGE} was built without it.")
endif()
if(NOT TORCH_HAS_CXX11_ABI)
  note_missing("A torch with the C++11 ABI. ${TORCH_PACKAGE} was built with the old one.")
endif()

cmake_path(GET TORCH_PACKAGE PARENT_PATH site_packages)
cmake_path(GET TORCH_LIBRARY_DIR PARENT_PATH TORCH_PREFIX)
find_path(torch_headers ATen/ATen.h PATHS "${TORCH_PACKAGE}/include" "${TORCH_PREFIX}/include"
          NO_DEFAULT_PATH NO_CACHE)

# What a user's trainer needs too; parts.cmake puts these into the installed package.
set(TORCH_INCLUDE_DIRS "${torch_headers}" "${torch_headers}/torch/csrc/api/include")
set(TORCH_LIBRARIES "${TORCH_LIBRARY_DIR}/libtorch_cpu.so" "${TORCH_LIBRARY_DIR}/libc10.so")
set(TORCH_DEFINITIONS USE_DISTRIBUTED USE_C10D_GLOO)
set(TORCH_RUNTIME_DIRS "${TORCH_LIBRARY_DIR}")

# Sets `variable` to the lines by which the `files` include torch's headers.
function(read_torch_includes variable)
  set(includes "")
  foreach(file IN LISTS ARGN)
    file(STRINGS "${file}" lines REGEX "^#include <(ATen|c10|caffe2|torch)/")
    list(APPEND includes ${lines})
  endforeach()
  list(REMOVE_DUPLICATES includes)
  set(${variable} ${includes} PARENT_SCOPE)
endfunction()

# A torch that is newer than rankcheck may have dropped a header.
if(torch_headers)
  file(GLOB_RECURSE files harness/*.cpp harness/*.h reference_trainer/* scenarios/faults/*)
  list(FILTER files EXCLUDE REGEX /harness/backends/cuda/)
  read_torch_includes(includes ${files})
  list(TRANSFORM includes REPLACE "^#include <(.*)>.*" "\\1")
  set(absent "")
  foreach(header IN LISTS includes)
    find_file(found "${header}" PATHS ${TORCH_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
    if(NOT found)
      list(APPEND absent "${header}")
    endif()
    unset(found)
  endforeach()
  if(absent)
    list(JOIN absent ", " absent)
    note_missing("These headers, which torch ${TORCH_VERSION} does not have: ${absent}.")
  endif()
else()
  note_missing("torch's C++ headers. ${TORCH_PACKAGE}/include has no ATen/ATen.h.")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/find_nccl.cmake")

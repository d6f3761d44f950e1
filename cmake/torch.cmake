# Finds LibTorch by asking Python. find_package(Torch) would demand nvcc from anyone who has PyPI's
# torch, and rankcheck has no CUDA kernels to compile.
#
#   torch_libraries   what any code that uses LibTorch needs
#   torch_backends    the same, with the process groups: Gloo, and NCCL if WITH_NCCL is set

set(Python_FIND_UNVERSIONED_NAMES FIRST) # The `python` that the shell would start.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/describe_torch.py"
  OUTPUT_VARIABLE description ERROR_VARIABLE error RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR
    "rankcheck builds against the torch that you use, and ${Python_EXECUTABLE} cannot import one: "
    "${error}"
    "Install torch first. With pip, pass --no-build-isolation; with CMake, choose the interpreter "
    "with -DPython_EXECUTABLE=PATH.")
endif()
foreach(key version package library_dir cuda has_gloo has_nccl)
  string(TOUPPER "TORCH_${key}" variable)
  string(JSON ${variable} GET "${description}" ${key})
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_PACKAGE}/version.py")

if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "rankcheck needs torch 2.11 or newer; ${TORCH_PACKAGE} is ${TORCH_VERSION}.")
elseif(NOT TORCH_HAS_GLOO)
  message(FATAL_ERROR "rankcheck needs Gloo, and ${TORCH_PACKAGE} was built without it.")
endif()
message(STATUS "Found torch ${TORCH_VERSION}: ${TORCH_PACKAGE}")

cmake_path(GET TORCH_PACKAGE PARENT_PATH site_packages)
cmake_path(GET TORCH_LIBRARY_DIR PARENT_PATH TORCH_PREFIX)
find_path(torch_headers ATen/ATen.h PATHS "${TORCH_PACKAGE}/include" "${TORCH_PREFIX}/include"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)

# What a user's trainer needs too; layout.cmake puts these into the installed package.
set(TORCH_INCLUDE_DIRS "${torch_headers}" "${torch_headers}/torch/csrc/api/include")
set(TORCH_LIBRARIES "${TORCH_LIBRARY_DIR}/libtorch_cpu.so" "${TORCH_LIBRARY_DIR}/libc10.so")
set(TORCH_DEFINITIONS USE_DISTRIBUTED USE_C10D_GLOO)
set(TORCH_RUNTIME_DIRS "${TORCH_LIBRARY_DIR}")

# The wheels that torch depends on hold CUDA's headers, but not two folders that those include.
function(require_whole_toolkit result folder)
  file(STRINGS "${folder}/cuda_runtime_api.h" same_major
       REGEX "define +CUDART_VERSION +${cuda_major}[0-9][0-9][0-9]$")
  if(NOT same_major OR NOT EXISTS "${folder}/crt" OR NOT EXISTS "${folder}/nv")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# The headers must be those that torch was built with, so its wheels come before the system's.
set(WITH_NCCL OFF)
if(RANKCHECK_NCCL)
  string(REGEX MATCH "^[0-9]+" cuda_major "${TORCH_CUDA}")
  find_path(nccl_headers nccl.h HINTS "${site_packages}/nvidia/nccl/include" "${torch_headers}"
            NO_CACHE)
  find_path(cuda_headers cuda_runtime_api.h VALIDATOR require_whole_toolkit
            HINTS "${site_packages}/nvidia/cu${cuda_major}" ENV CUDA_HOME
                  "${TORCH_PREFIX}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux"
                  "/usr/local/cuda-${TORCH_CUDA}" /usr/local/cuda
            PATH_SUFFIXES include NO_CACHE)
  find_library(cuda_runtime "libcudart.so.${cuda_major}"
               HINTS "${site_packages}/nvidia/cu${cuda_major}/lib"
                     "${site_packages}/nvidia/cuda_runtime/lib" "${TORCH_LIBRARY_DIR}"
                     "${cuda_headers}/../lib64" NO_CACHE)
  if(NOT TORCH_CUDA OR NOT TORCH_HAS_NCCL)
    set(obstacle "torch ${TORCH_VERSION} was built without CUDA and NCCL")
  elseif(NOT cuda_headers OR NOT cuda_runtime)
    set(obstacle "CUDA ${cuda_major}'s headers were not found; set CUDA_HOME to a Toolkit")
  elseif(NOT nccl_headers)
    set(obstacle "nccl.h was not found")
  else()
    set(WITH_NCCL ON)
  endif()
else()
  set(obstacle "RANKCHECK_NCCL is off")
endif()

string(TOUPPER "${RANKCHECK_NCCL}" nccl_choice)
if(WITH_NCCL)
  message(STATUS "Building the nccl and gloo-cuda backends: ${cuda_headers}, ${nccl_headers}")
  cmake_path(GET cuda_runtime PARENT_PATH cuda_runtime_dir)
  list(APPEND TORCH_RUNTIME_DIRS "${cuda_runtime_dir}")
  list(APPEND TORCH_LIBRARIES "${TORCH_LIBRARY_DIR}/libtorch_cuda.so"
                              "${TORCH_LIBRARY_DIR}/libc10_cuda.so")
elseif(RANKCHECK_NCCL AND NOT nccl_choice STREQUAL AUTO)
  message(FATAL_ERROR "RANKCHECK_NCCL is ${RANKCHECK_NCCL}, but ${obstacle}.")
else()
  message(STATUS "Leaving out the nccl and gloo-cuda backends: ${obstacle}")
endif()

add_library(torch_libraries INTERFACE IMPORTED)
target_include_directories(torch_libraries INTERFACE ${TORCH_INCLUDE_DIRS})
target_link_libraries(torch_libraries INTERFACE ${TORCH_LIBRARIES})
# Without NDEBUG, RecordFunction, which the dispatcher inlines, has another layout than in torch.
# The version also makes a new torch rebuild everything, however old the times on its headers.
target_compile_definitions(torch_libraries INTERFACE ${TORCH_DEFINITIONS} NDEBUG
                                                     RANKCHECK_TORCH_VERSION="${TORCH_VERSION}")
# What LibTorch itself loads (MKL, CUDA) is for the dynamic loader to find, not for the linker.
target_link_options(torch_libraries INTERFACE LINKER:--allow-shlib-undefined)

add_library(torch_backends INTERFACE IMPORTED)
target_link_libraries(torch_backends INTERFACE torch_libraries)
if(WITH_NCCL)
  target_compile_definitions(torch_backends INTERFACE USE_C10D_NCCL)
  target_include_directories(torch_backends INTERFACE "${nccl_headers}" "${cuda_headers}")
  target_link_libraries(torch_backends INTERFACE "${cuda_runtime}")
endif()

# Most packages install ProcessGroupGloo.hpp without the Gloo headers that it includes.
if(NOT EXISTS "${torch_headers}/gloo/algorithm.h")
  set(stand_ins "${PROJECT_BINARY_DIR}/include/gloo_stand_ins")
  foreach(header algorithm common/error context rendezvous/store transport/device)
    file(CONFIGURE OUTPUT "${stand_ins}/gloo/${header}.h"
         CONTENT "#include \"harness/backends/gloo_declarations.h\"\n")
  endforeach()
  target_include_directories(torch_backends INTERFACE "${stand_ins}")
endif()

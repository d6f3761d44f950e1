# Sets WITH_NCCL if the nccl and gloo-cuda backends are wanted and can be built.

# The wheels that torch depends on hold CUDA's headers, but not two folders that those include.
function(require_whole_toolkit result folder)
  file(STRINGS "${folder}/cuda_runtime_api.h" same_major
       REGEX "define +CUDART_VERSION +${cuda_major}[0-9][0-9][0-9]$")
  if(NOT same_major OR NOT EXISTS "${folder}/crt" OR NOT EXISTS "${folder}/nv")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(obstacles "")
if(NOT RANKCHECK_NCCL)
  list(APPEND obstacles "RANKCHECK_NCCL is off")
elseif(NOT TORCH_CUDA OR NOT TORCH_HAS_NCCL)
  list(APPEND obstacles "torch ${TORCH_VERSION} was built without CUDA and NCCL")
else()
  # The headers must be those that torch was built with, so its wheels come before the system's.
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
  if(NOT cuda_headers OR NOT cuda_runtime)
    string(CONCAT obstacle "CUDA ${cuda_major}'s headers were not found: run "
                           "pip install 'cuda-toolkit[cccl,crt]', or set CUDA_HOME to a Toolkit")
    list(APPEND obstacles "${obstacle}")
  endif()
  if(NOT nccl_headers)
    list(APPEND obstacles "nccl.h was not found")
  endif()
endif()

# torch's CUDA headers include more of CUDA's, such as cuBLAS's, and each release others.
if(NOT obstacles AND torch_headers AND CMAKE_CXX_COMPILER_LOADED)
  file(GLOB files harness/backends/cuda/*.cpp)
  read_torch_includes(includes ${files})
  list(JOIN includes "\n" includes)
  find_absent_headers(absent_for_nccl
    "${includes}\n#include \"harness/backends/cuda/nccl_group.h\"\n"
    FOLDERS "${PROJECT_SOURCE_DIR}" ${TORCH_INCLUDE_DIRS} "${nccl_headers}" "${cuda_headers}"
    DEFINITIONS ${TORCH_DEFINITIONS} USE_C10D_NCCL)
  if(absent_for_nccl)
    list(APPEND obstacles "these headers were not found: ${absent_for_nccl}")
  endif()
endif()

string(TOUPPER "${RANKCHECK_NCCL}" nccl_choice)
list(JOIN obstacles ", and " obstacles)
if(NOT obstacles)
  set(WITH_NCCL ON)
  message(STATUS "Building the nccl and gloo-cuda backends: ${cuda_headers}, ${nccl_headers}")
  cmake_path(GET cuda_runtime PARENT_PATH cuda_runtime_dir)
  list(APPEND TORCH_RUNTIME_DIRS "${cuda_runtime_dir}")
  list(APPEND TORCH_LIBRARIES "${TORCH_LIBRARY_DIR}/libtorch_cuda.so"
                              "${TORCH_LIBRARY_DIR}/libc10_cuda.so" "${cuda_runtime}")
elseif(RANKCHECK_NCCL AND NOT nccl_choice STREQUAL AUTO)
  note_missing("CUDA and NCCL, as RANKCHECK_NCCL is ${RANKCHECK_NCCL}. But ${obstacles}.")
else()
  message(STATUS "Leaving out the nccl and gloo-cuda backends: ${obstacles}")
endif()

# Targets for the torch that find_torch.cmake has found.
#
#   torch_libraries   what any code that uses LibTorch needs
#   torch_backends    the same, with the process groups: Gloo, and NCCL if WITH_NCCL is set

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
elseif(TORCH_CUDA)
  # Nothing calls it then, but the virtual GPUs need what it registers as it loads.
  target_link_options(torch_backends INTERFACE
    "LINKER:--push-state,--no-as-needed,${TORCH_LIBRARY_DIR}/libtorch_cuda.so,--pop-state")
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

add_precompiled_header(torch_pch
  <ATen/ATen.h> <torch/csrc/distributed/c10d/ProcessGroup.hpp> <torch/library.h>
  <torch/nn/module.h> <torch/optim/optimizer.h>)
target_link_libraries(torch_pch PRIVATE torch_libraries)

function(compile_with_torch target)
  target_precompile_headers(${target} REUSE_FROM torch_pch)
  target_link_libraries(${target} PRIVATE torch_libraries)
endfunction()

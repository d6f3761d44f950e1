# The parts that link LibTorch. Each is a target `part-NAME`, and a component of the installation.
# python/rankcheck/_parts/places.py has the same names.

set(parts virtual-gpus library reference validator)
foreach(part IN LISTS parts)
  add_custom_target(part-${part})
endforeach()

function(place_in_part target folder part)
  place(${target} ${folder} ${part})
  add_dependencies(part-${part} ${target})
endfunction()

function(add_program part name)
  add_executable(${name} ${ARGN})
  compile_with_torch(${name})
  place_in_part(${name} libexec ${part})
endfunction()

# Makes `target` the library that an earlier build has put into the cache, if one has.
function(reuse_from_cache target part)
  if(part IN_LIST RANKCHECK_CACHED)
    add_library(${target} SHARED IMPORTED)
    set_target_properties(${target} PROPERTIES IMPORTED_SONAME lib${target}.so
                          IMPORTED_LOCATION "${CMAKE_INSTALL_PREFIX}/lib/lib${target}.so")
  endif()
endfunction()

# virtual-gpus: the kernels and the poser. These few units compile side by side sooner than the
# precompiled header would alone.

set(gloo harness/backends/gloo.cpp)
reuse_from_cache(rankcheck_gpus virtual-gpus)
if(NOT TARGET rankcheck_gpus)
  glob_sources(sources harness/backends/virtual)
  add_library(rankcheck_gpus SHARED ${sources} ${gloo})
  target_link_libraries(rankcheck_gpus PRIVATE harness_headers torch_backends ${CMAKE_DL_LIBS})
  target_link_options(rankcheck_gpus PRIVATE LINKER:--no-undefined)
  place_in_part(rankcheck_gpus lib virtual-gpus)
endif()

# library: what trainers link and Python loads, and the programs that every case needs.

set(store_client harness/backends/store_client/main.cpp)
set(elsewhere harness/backends/stand_ins/ harness/backends/virtual/ ${gloo} ${store_client})
if(WITH_NCCL)
  glob_sources(sources harness/backends EXCEPT harness/backends/no_cuda/ ${elsewhere})
else()
  glob_sources(sources harness/backends EXCEPT harness/backends/cuda/ ${elsewhere})
endif()
add_library(rankcheck_backends OBJECT ${sources})
compile_with_torch(rankcheck_backends)
target_link_libraries(rankcheck_backends PUBLIC harness_headers torch_backends rankcheck_gpus)

reuse_from_cache(rankcheck library)
if(NOT TARGET rankcheck)
  # It holds all of the core, so that a process which links it has one copy of the core's state.
  glob_sources(sources harness/rank
               EXCEPT harness/rank/shim/ harness/rank/hardware/ harness/rank/summaries/)
  add_library(rankcheck SHARED ${sources})
  compile_with_torch(rankcheck)
  target_link_libraries(rankcheck PRIVATE rankcheck_backends
                        "$<LINK_LIBRARY:WHOLE_ARCHIVE,rankcheck_core>" ${CMAKE_DL_LIBS})
  target_link_options(rankcheck PRIVATE LINKER:--no-undefined)
  place_in_part(rankcheck lib library)
endif()
target_link_libraries(rankcheck INTERFACE api_headers torch_libraries)
add_library(rankcheck::rankcheck ALIAS rankcheck)

glob_sources(sources harness/oracle EXCEPT harness/oracle/main.cpp)
add_library(rankcheck_oracle STATIC ${sources})
compile_with_torch(rankcheck_oracle)
target_link_libraries(rankcheck_oracle PUBLIC rankcheck harness_headers)

add_program(library rankcheck-judge harness/oracle/main.cpp)
target_link_libraries(rankcheck-judge PRIVATE rankcheck_oracle)

add_program(library rankcheck-rendezvous ${store_client})
target_link_libraries(rankcheck-rendezvous PRIVATE rankcheck harness_headers)

# What a user's trainer needs of torch, for rankcheck-config.cmake.
relative_to_torch(package_include_dirs "\${rankcheck_TORCH_PACKAGE}" "${TORCH_INCLUDE_DIRS}")
relative_to_torch(package_libraries "\${rankcheck_TORCH_PACKAGE}" "${TORCH_LIBRARIES}")
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/lib/rankcheck-torch.cmake" @ONLY CONTENT [[
set(rankcheck_TORCH_DEFINITIONS "@TORCH_DEFINITIONS@")
set(rankcheck_TORCH_INCLUDE_DIRS "@package_include_dirs@")
set(rankcheck_TORCH_LIBRARIES "@package_libraries@")
]])
install(FILES "${PROJECT_BINARY_DIR}/lib/rankcheck-torch.cmake" DESTINATION lib COMPONENT library)

# reference: it is held to what a user's trainer has, with no harness/ on its include path.

glob_sources(sources reference_trainer EXCEPT reference_trainer/main.cpp)
add_library(reference_trainer STATIC ${sources})
compile_with_torch(reference_trainer)
include_only(reference_trainer PUBLIC "${PROJECT_SOURCE_DIR}/reference_trainer")
target_link_libraries(reference_trainer PUBLIC rankcheck::rankcheck fmt_library)

add_program(reference rankcheck-reference reference_trainer/main.cpp)
target_link_libraries(rankcheck-reference PRIVATE reference_trainer)

glob_sources(sources scenarios/faults)
add_program(reference rankcheck-faults ${sources})
target_link_libraries(rankcheck-faults PRIVATE reference_trainer harness_headers)

# validator

glob_sources(sources harness/rank/hardware EXCEPT harness/rank/hardware/main.cpp)
add_library(rankcheck_hardware STATIC ${sources} harness/rank/summaries/summary.cpp)
compile_with_torch(rankcheck_hardware)
target_link_libraries(rankcheck_hardware PUBLIC rankcheck harness_headers)

add_program(validator rankcheck-validator harness/rank/hardware/main.cpp)
target_link_libraries(rankcheck-validator PRIVATE rankcheck_hardware)

if(WITH_COMMAND)  # All but the tests.
  add_custom_target(product)
  list(TRANSFORM parts PREPEND part-)
  add_dependencies(product rankcheck_cli ${parts})
endif()

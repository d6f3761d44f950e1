# The command, and the libraries that it puts into other processes. They serve every torch.

glob_sources(sources harness/checks harness/catalog harness/results harness/launch/cluster
             harness/commands harness/cli
             EXCEPT harness/checks/liveness/ harness/checks/reference/ harness/cli/main.cpp)
add_library(rankcheck_commands STATIC ${sources})
compile_without_torch(rankcheck_commands)
target_link_libraries(rankcheck_commands PUBLIC rankcheck_core CLI11_headers
                                         PRIVATE tomlplusplus_headers)

add_executable(rankcheck_cli harness/cli/main.cpp)
compile_without_torch(rankcheck_cli)
target_link_libraries(rankcheck_cli PRIVATE rankcheck_commands)
if(NOT WITH_PARTS)  # A wheel may go where the C++ runtime is older.
  target_link_options(rankcheck_cli PRIVATE -static-libstdc++ -static-libgcc)
endif()
set_target_properties(rankcheck_cli PROPERTIES OUTPUT_NAME rankcheck)
place(rankcheck_cli bin command)

# These go into other people's programs, so none brings a C++ runtime that the program could see.
function(add_guest_library target)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "")
  place(${target} lib/rankcheck command)
  add_dependencies(rankcheck_cli ${target})
endfunction()

glob_sources(sources harness/rank/shim)
add_guest_library(rankcheck_shim ${sources})
target_compile_options(rankcheck_shim PRIVATE -O1 -fno-exceptions) # Then it needs only libc.

add_guest_library(rankcheck_summaries harness/rank/summaries/summary.cpp)
target_compile_options(rankcheck_summaries PRIVATE -O2 -fvisibility=hidden)
target_link_options(rankcheck_summaries PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)

# The stand-ins for CUDA and NCCL. Under the driver's name, they also answer the libraries that load
# the driver themselves.
set(stand_ins harness/backends/stand_ins)
glob_sources(sources ${stand_ins} EXCEPT ${stand_ins}/nvml/)
add_guest_library(rankcheck_stand_ins ${sources})
target_compile_options(rankcheck_stand_ins PRIVATE -O2)
target_link_libraries(rankcheck_stand_ins PRIVATE nlohmann_json_headers)
target_link_options(rankcheck_stand_ins PRIVATE -static-libstdc++ LINKER:-soname,libcuda.so.1
  LINKER:-Bsymbolic "LINKER:--version-script,${PROJECT_SOURCE_DIR}/${stand_ins}/exports.map")

add_guest_library(rankcheck_nvml ${stand_ins}/nvml/nvml.cpp)
target_link_options(rankcheck_nvml PRIVATE LINKER:-soname,libnvidia-ml.so.1)
set_target_properties(rankcheck_stand_ins rankcheck_nvml PROPERTIES NO_SONAME ON)

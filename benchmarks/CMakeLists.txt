# One executable for each source here. They are placed beside the judge, since they find
# rankcheck's other programs from their own path.

add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL "${source}")
  compile_with_torch(${name})
  target_link_libraries(${name} PRIVATE rankcheck harness_headers benchmark::benchmark)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
  add_dependencies(benchmarks ${name})
endforeach()

target_compile_definitions(case_cost PRIVATE
                           TWENTY_STEPS="${CMAKE_CURRENT_SOURCE_DIR}/twenty-steps.toml")
target_link_libraries(case_cost PRIVATE rankcheck_commands)
target_link_libraries(all_reduce_timing PRIVATE rankcheck_hardware)

# What ci/sanitize adds to the build, beside its flags. It is for Clang.

# All code of the precompiled header goes into one object, which the programs share.
get_target_property(core_pch_folder core_pch BINARY_DIR)
set(header "${core_pch_folder}/CMakeFiles/core_pch.dir/cmake_pch.hxx.pch")
set(object "${CMAKE_CURRENT_BINARY_DIR}/core_pch.o")
separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} -std=c++20 -fPIC -pthread -w")
target_precompile_headers(core_pch PRIVATE "${CMAKE_CURRENT_LIST_DIR}/sanitize_prefix.h")
target_compile_options(core_pch PRIVATE -fpch-codegen)
add_custom_command(OUTPUT "${object}" DEPENDS core_pch "${header}"
                   COMMAND "${CMAKE_CXX_COMPILER}" ${flags} -c "${header}" -o "${object}")
add_library(core_pch_code STATIC "${object}")
set_target_properties(core_pch_code PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(core_pch_code INTERFACE GTest::gmock fmt_library)
# Some of that code calls what the libraries lack, and nothing calls it.
target_link_options(core_pch_code INTERFACE LINKER:--gc-sections)
target_link_libraries(rankcheck_core PUBLIC core_pch_code)

# libFuzzer follows its coverage only in the folders that read traces, since counting slows the rest.
if(NOT RANKCHECK_UNITS)
  message(FATAL_ERROR "A sanitized build needs RANKCHECK_UNITS")
endif()
set(followed support trace checks-liveness checks-consistency checks-reference commands-watch)
list(TRANSFORM followed REPLACE ".+" "${units_folder}/harness-\\0.cpp")
set_property(SOURCE ${followed} DIRECTORY "${PROJECT_SOURCE_DIR}" APPEND PROPERTY COMPILE_OPTIONS
             -fsanitize-coverage=inline-8bit-counters,pc-table)

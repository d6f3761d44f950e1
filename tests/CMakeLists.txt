# One CTest test per executable: loading LibTorch anew for each case would take most of the time.

# With the parts of the stand-ins for CUDA that need no process of their own.
glob_sources(sources core)
foreach(part order pipes reductions regions transport)
  list(APPEND sources ../harness/backends/stand_ins/${part}.cpp)
endforeach()
add_executable(core_tests ${sources})
compile_without_torch(core_tests)
target_link_libraries(core_tests PRIVATE rankcheck_commands GTest::gmock GTest::gtest_main)
add_test(NAME core_tests COMMAND core_tests --gtest_brief)

glob_sources(sources backends)
add_executable(backend_tests ${sources})
compile_with_torch(backend_tests)
target_link_libraries(backend_tests PRIVATE rankcheck_backends rankcheck_core GTest::gmock)
add_dependencies(backend_tests rankcheck_stand_ins)
add_test(NAME backend_tests COMMAND backend_tests --gtest_brief)

glob_sources(sources torch)
add_executable(torch_tests ${sources})
compile_with_torch(torch_tests)
target_link_libraries(torch_tests PRIVATE rankcheck_oracle reference_trainer GTest::gmock
                                          GTest::gtest_main)
add_test(NAME torch_tests COMMAND torch_tests --gtest_brief)

add_executable(judge_as_script consistency/judge_as_script.cpp)
compile_without_torch(judge_as_script)
target_link_libraries(judge_as_script PRIVATE rankcheck_commands)

add_executable(misbehaving_trainer launch/misbehaving_trainer.cpp)
compile_with_torch(misbehaving_trainer)
target_link_libraries(misbehaving_trainer PRIVATE reference_trainer)

# tests/install builds the example as its user would. These give the linters its flags.
add_library(example_trainer OBJECT EXCLUDE_FROM_ALL ../examples/cpp/trainer.cpp)
compile_with_torch(example_trainer)
target_link_libraries(example_trainer PRIVATE rankcheck::rankcheck)
add_library(example_tests OBJECT EXCLUDE_FROM_ALL ../examples/cpp/tests.cpp)
compile_without_torch(example_tests)
target_link_libraries(example_tests PRIVATE harness_headers GTest::gtest)
target_compile_definitions(example_tests PRIVATE MY_TRAINER="my_trainer")

set_tests_properties(core_tests backend_tests torch_tests PROPERTIES TIMEOUT 600)

# Only ci/sanitize links it, as that takes Clang. In any other build it gives the linters its flags.
add_executable(trace_fuzzer EXCLUDE_FROM_ALL fuzz/trace_fuzzer.cpp)
compile_without_torch(trace_fuzzer)
target_link_libraries(trace_fuzzer PRIVATE rankcheck_commands)
target_link_options(trace_fuzzer PRIVATE -fsanitize=fuzzer)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  include(../cmake/sanitize.cmake)
endif()

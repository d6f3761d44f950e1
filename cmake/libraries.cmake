# Targets for the third-party libraries that find_libraries.cmake has found.

# Puts `folder` on a target's include path under its own name, without the folders beside it.
function(include_only target scope folder)
  cmake_path(GET folder FILENAME name)
  set(parent "${PROJECT_BINARY_DIR}/include/only_${name}")
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${folder}" "${parent}/${name}" SYMBOLIC)
  target_include_directories(${target} ${scope} "${parent}")
endfunction()

block()
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  # EXCLUDE_FROM_ALL keeps their own targets and install rules out of rankcheck's.
  foreach(package IN LISTS LIBRARIES_TO_BUILD)
    add_subdirectory("${${package}_SOURCES}" "${PROJECT_BINARY_DIR}/libraries/${package}"
                     EXCLUDE_FROM_ALL SYSTEM)
  endforeach()
endblock()

add_library(fmt_library INTERFACE IMPORTED)
# The compiled library saves a third of the build. It is used only where it lies beside LibTorch, as
# under conda, and so is found wherever that is.
if(EXISTS "${TORCH_LIBRARY_DIR}/libfmt.so" AND fmt_DIR STREQUAL "${TORCH_LIBRARY_DIR}/cmake/fmt")
  target_link_libraries(fmt_library INTERFACE fmt::fmt)
else()
  include_only(fmt_library INTERFACE "${fmt_HEADERS}/fmt")
  target_compile_definitions(fmt_library INTERFACE FMT_HEADER_ONLY=1)
endif()

# Their own targets may link a shared library, which a wheel would then need wherever it goes.
function(add_headers package folder)
  add_library(${package}_headers INTERFACE IMPORTED)
  include_only(${package}_headers INTERFACE "${${package}_HEADERS}/${folder}")
endfunction()

add_headers(nlohmann_json nlohmann)
if(WITH_COMMAND)
  add_headers(CLI11 CLI)
  add_headers(tomlplusplus toml++)
endif()

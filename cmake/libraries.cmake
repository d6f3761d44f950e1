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

# PyPI's torch brings fmt's headers along, and they shadow any other copy wherever LibTorch is
# included. Using them everywhere keeps the program to one version.
add_library(fmt_library INTERFACE IMPORTED)
if(EXISTS "${TORCH_PACKAGE}/include/fmt/format.h")
  include_only(fmt_library INTERFACE "${TORCH_PACKAGE}/include/fmt")
  target_compile_definitions(fmt_library INTERFACE FMT_HEADER_ONLY=1)
else()
  # The compiled library saves a third of the build. It is used only where it lies beside LibTorch,
  # as under conda, and so is found wherever that is.
  if(EXISTS "${TORCH_LIBRARY_DIR}/libfmt.so" AND fmt_DIR STREQUAL "${TORCH_LIBRARY_DIR}/cmake/fmt")
    target_link_libraries(fmt_library INTERFACE fmt::fmt)
  else()
    target_link_libraries(fmt_library INTERFACE fmt::fmt-header-only)
  endif()
endif()

# Debian's target links a shared library, which a wheel would then need wherever it goes.
get_target_property(toml_include_dirs tomlplusplus::tomlplusplus INTERFACE_INCLUDE_DIRECTORIES)
add_library(toml_headers INTERFACE IMPORTED)
target_include_directories(toml_headers INTERFACE ${toml_include_dirs})

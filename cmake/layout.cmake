# The build tree, an installation and the cache of parts share one layout, which
# harness/support/layout.h relies on. In a wheel, its top is the Python package's folder.

# Rewrites those of the `paths` that go with torch wherever it is installed, so that they start at
# `package`, which stands for torch's folder.
function(relative_to_torch variable package paths)
  file(REAL_PATH "${TORCH_PACKAGE}" real_package)
  file(REAL_PATH "${TORCH_PACKAGE}/../../../.." environment)
  set(rewritten "")
  foreach(path IN LISTS paths)
    file(REAL_PATH "${path}" path)
    cmake_path(IS_PREFIX environment "${path}" is_inside)
    if(is_inside)
      cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${real_package}")
      set(path "${package}/${path}")
    endif()
    list(APPEND rewritten "${path}")
  endforeach()
  set(${variable} "${rewritten}" PARENT_SCOPE)
endfunction()

# A part in the cache serves any copy of its torch, so whoever starts it says where LibTorch is.
set(run_path ${TORCH_RUNTIME_DIRS})
if(NOT WITH_COMMAND)
  relative_to_torch(run_path "<torch>" "${run_path}")
  list(FILTER run_path EXCLUDE REGEX "^<torch>")
endif()
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib" ${run_path})
# RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where the user may have another LibTorch.
add_link_options(LINKER:--disable-new-dtags)

# Builds `target` in `folder`, and installs it there. It is linked with its final run path: CMake
# would otherwise reserve room with empty entries, which the loader reads as the current folder.
function(place target folder component)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT ${component})
endfunction()

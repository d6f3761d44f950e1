# The build tree and an installation share one layout, which harness/support/layout.h relies on.
# In a wheel, its top is the Python package's folder.

include(CMakePackageConfigHelpers)

# A wheel may be installed into another environment than built it, so it holds no absolute path to
# torch: it goes up to site-packages, and from there as this environment is laid out.
if(SKBUILD)
  set(INSTALLED_TORCH ../torch)
  set(INSTALLED_PYTHON python3) # Its launcher names the real one.
else()
  set(INSTALLED_TORCH "${TORCH_PACKAGE}")
  set(INSTALLED_PYTHON "${Python_EXECUTABLE}")
endif()

# Rewrites `paths` as they will be after installation, where `top` stands for the layout's top.
function(relocate variable top paths)
  if(SKBUILD)
    file(REAL_PATH "${TORCH_PACKAGE}" package)
    set(relative_paths "")
    foreach(path IN LISTS paths)
      file(REAL_PATH "${path}" path)
      cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${package}")
      list(APPEND relative_paths "${top}/${INSTALLED_TORCH}/${path}")
    endforeach()
    set(paths ${relative_paths})
  endif()
  set(${variable} "${paths}" PARENT_SCOPE)
endfunction()

relocate(torch_run_path "$ORIGIN/.." "${TORCH_RUNTIME_DIRS}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib" ${torch_run_path})
# RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH: another LibTorch there cannot displace the
# one that `require_matching_torch` has looked at.
add_link_options(LINKER:--disable-new-dtags)

# Builds `target` in `folder`, and installs it there. It is linked with its final run path: CMake
# would otherwise reserve room with empty entries, which the loader reads as the current folder.
function(place target folder)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

# The build tree links to the catalog and the Python packages, so an edit there needs no build.
set(share "${PROJECT_BINARY_DIR}/share/rankcheck")
file(MAKE_DIRECTORY "${share}/python")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/scenarios" "${share}/scenarios" SYMBOLIC)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/rankcheck" "${share}/python/rankcheck" SYMBOLIC)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/reports" "${share}/reports" SYMBOLIC)
install(DIRECTORY scenarios DESTINATION share/rankcheck
        FILES_MATCHING PATTERN *.toml REGEX /scenarios/faults$ EXCLUDE)
install(DIRECTORY python/rankcheck DESTINATION share/rankcheck/python
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY reports DESTINATION share/rankcheck PATTERN __pycache__ EXCLUDE)

# A script, because a virtual environment's interpreter loses its packages when started by a link.
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/python"
     CONTENT "#!/bin/sh\nexec \"${Python_EXECUTABLE}\" \"$@\"\n"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                      WORLD_EXECUTE)

# find_package(rankcheck)
relocate(package_include_dirs "\${PACKAGE_PREFIX_DIR}" "${TORCH_INCLUDE_DIRS}")
relocate(package_libraries "\${PACKAGE_PREFIX_DIR}" "${TORCH_LIBRARIES}")
set(package "${PROJECT_BINARY_DIR}/package")
configure_package_config_file(cmake/rankcheck-config.cmake.in "${package}/rankcheck-config.cmake"
  INSTALL_DESTINATION lib/cmake/rankcheck NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file("${package}/rankcheck-config-version.cmake"
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${package}/" DESTINATION lib/cmake/rankcheck)
install(DIRECTORY harness/api/rankcheck DESTINATION include)

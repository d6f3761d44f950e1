# What the command reads as it runs: share/rankcheck, and the package for find_package(rankcheck).

include(CMakePackageConfigHelpers)

set(share "${PROJECT_BINARY_DIR}/share/rankcheck")

# Puts a file or a folder at share/rankcheck/`destination`. The build tree gets a link, so that an
# edit needs no build. The other arguments choose among a folder's files.
function(add_to_share path destination)
  file(REAL_PATH "${path}" path)
  cmake_path(GET destination PARENT_PATH parent)
  file(MAKE_DIRECTORY "${share}/${parent}")
  file(CREATE_LINK "${path}" "${share}/${destination}" SYMBOLIC)
  if(IS_DIRECTORY "${path}")
    install(DIRECTORY "${path}/" DESTINATION share/rankcheck/${destination} ${ARGN}
            PATTERN __pycache__ EXCLUDE)
  else()
    install(FILES "${path}" DESTINATION share/rankcheck/${parent})
  endif()
endfunction()

add_to_share(scenarios scenarios FILES_MATCHING PATTERN *.toml REGEX /scenarios/faults$ EXCLUDE)
add_to_share(python/rankcheck python/rankcheck)
add_to_share(reports reports)

# All that the parts are built from, so that building them needs no network.
set(folders cmake harness reference_trainer scenarios/faults)
foreach(path CMakeLists.txt ${folders})
  add_to_share(${path} source/${path})
endforeach()
add_to_share("${fmt_HEADERS}/fmt" include/fmt)
add_to_share("${nlohmann_json_HEADERS}/nlohmann" include/nlohmann)

# The cache tells releases apart by this file, since many commits share a version.
list(TRANSFORM folders APPEND /*)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${folders})
add_custom_command(OUTPUT "${share}/sources.sha256" DEPENDS CMakeLists.txt ${files}
  COMMAND "${CMAKE_COMMAND}" -E sha256sum CMakeLists.txt ${files} > "${share}/sources.sha256"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" COMMENT "Hashing the sources" VERBATIM)
add_custom_target(sources_digest DEPENDS "${share}/sources.sha256")
add_dependencies(rankcheck_cli sources_digest)

if(WITH_PARTS)
  set(python "${Python_EXECUTABLE}")
  # A script, because a virtual environment's interpreter loses its packages when started by a link.
  file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/python"
       CONTENT "#!/bin/sh\nexec \"${Python_EXECUTABLE}\" \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                        WORLD_EXECUTE)
else()
  set(python "")
endif()
# "torch" is the one whose parts the installation holds. A wheel names no torch and no Python.
file(CONFIGURE OUTPUT "${share}/installation.json" @ONLY ESCAPE_QUOTES CONTENT [[
{
  "python": "@python@",
  "nccl": "@RANKCHECK_NCCL@",
  "torch": {"version": "@TORCH_VERSION@", "cuda": "@TORCH_CUDA@", "package": "@TORCH_PACKAGE@"}
}
]])
install(FILES "${share}/sources.sha256" "${share}/installation.json" DESTINATION share/rankcheck)

set(package "${PROJECT_BINARY_DIR}/package")
configure_package_config_file(cmake/rankcheck-config.cmake.in "${package}/rankcheck-config.cmake"
  INSTALL_DESTINATION lib/cmake/rankcheck NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file("${package}/rankcheck-config-version.cmake"
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${package}/" DESTINATION lib/cmake/rankcheck)
install(DIRECTORY harness/api/rankcheck DESTINATION include)

# Which files are compiled, and how many at a time.

# Every source instantiates the precompiled header's templates anew, which takes longer than its own
# code does. So a folder is compiled as one unit: a file that includes all of its sources.
option(RANKCHECK_UNITS "Compile each folder as one unit, rather than file by file" ON)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/units")
file(REAL_PATH "${PROJECT_BINARY_DIR}/units" units_folder)

# CMake's own unity builds name sources by absolute paths, so no two checkouts would share an object.
function(write_unit variable folder sources)
  set(content "")
  foreach(source IN LISTS sources)
    file(REAL_PATH "${source}" source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${units_folder}")
    string(APPEND content "#include \"${source}\"\n")
  endforeach()
  string(REPLACE / - name "${folder}")
  file(CONFIGURE OUTPUT "${units_folder}/${name}.cpp" CONTENT "@content@" @ONLY)
  set(${variable} "${units_folder}/${name}.cpp" PARENT_SCOPE)
endfunction()

# glob_sources(variable folder... [EXCEPT path...]): a new source file needs no edit to the build.
function(glob_sources variable)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${patterns})
  foreach(path IN LISTS arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "^${path}")
  endforeach()

  if(RANKCHECK_UNITS)
    list(TRANSFORM sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
    list(REMOVE_DUPLICATES folders)
    set(units "")
    foreach(folder IN LISTS folders)
      set(members ${sources})
      list(FILTER members INCLUDE REGEX "^${folder}/[^/]*$")
      write_unit(unit "${folder}" "${members}")
      list(APPEND units "${unit}")
    endforeach()
    set(sources ${units})
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

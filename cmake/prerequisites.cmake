# The build takes minutes, so all that it needs is checked first, and all that is missing is named in
# one message. A check calls `note_missing` and goes on; `stop_if_any_missing` comes after them all.

function(note_missing)
  string(CONCAT text ${ARGN})
  set_property(GLOBAL APPEND_STRING PROPERTY missing_prerequisites " - ${text}\n")
endfunction()

function(stop_if_any_missing)
  get_property(missing GLOBAL PROPERTY missing_prerequisites)
  if(missing)
    message(FATAL_ERROR "rankcheck cannot be built here. It needs:\n${missing}"
                        "docs/install.md has the details.")
  endif()
endfunction()

# Sets `variable` to the headers that the C++ `text` includes, however indirectly, and that are in
# none of the `folders`. Only the preprocessor runs, which takes a second or two.
function(find_absent_headers variable text)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FOLDERS;DEFINITIONS")
  list(TRANSFORM arg_FOLDERS PREPEND -I)
  list(TRANSFORM arg_DEFINITIONS PREPEND -D)
  set(source "${PROJECT_BINARY_DIR}/${variable}.cpp")
  file(WRITE "${source}" "${text}")
  separate_arguments(arguments UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
  # -MG lists a header that it cannot find as it was spelled, and one that it can by its full path.
  execute_process(
    COMMAND "${CMAKE_CXX_COMPILER}" ${arguments} -std=c++20 -M -MG -MT absent ${arg_FOLDERS}
            ${arg_DEFINITIONS} "${source}"
    OUTPUT_VARIABLE rule ERROR_QUIET)
  string(REPLACE "\\\n" " " rule "${rule}")
  string(REPLACE "\\ " "_" rule "${rule}")
  string(REGEX MATCHALL "[^ \n]+" headers "${rule}")
  list(FILTER headers EXCLUDE REGEX "^/|^absent:$")
  list(REMOVE_DUPLICATES headers)
  list(JOIN headers ", " headers)
  set(${variable} "${headers}" PARENT_SCOPE)
endfunction()

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  note_missing("Linux. This is ${CMAKE_SYSTEM_NAME}.")
endif()

# `enable_language` would stop at once without a compiler, with nothing said of the rest.
include(CheckLanguage)
if(DEFINED CMAKE_CXX_COMPILER)
  find_program(compiler NAMES ${CMAKE_CXX_COMPILER} NO_CACHE)
else()
  check_language(CXX)
  set(compiler "${CMAKE_CXX_COMPILER}")
  # Its answer lacks the arguments in CXX="ccache g++", and would keep a later run from looking.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
endif()
set(compiler_advice "On Debian or Ubuntu: apt-get install g++. CXX=PATH names another.")
if(NOT compiler)
  note_missing("GCC 12 or newer. No C++ compiler that works was found. ${compiler_advice}")
else()
  enable_language(CXX)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    note_missing("GCC 12 or newer. ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                 "${compiler_advice}")
  elseif(NOT cxx_std_20 IN_LIST CMAKE_CXX_COMPILE_FEATURES)
    note_missing("GCC 12 or newer. ${CMAKE_CXX_COMPILER} has no C++20. ${compiler_advice}")
  endif()
endif()

# aitbuild_add_model(NAME MANIFEST [STATIC] [TARGET target] [OPTIONS option...])
#
# Gives the library target NAME, which is built from the manifest whenever one of the model's files has changed.
# OPTIONS go to aitbuild. NAME_PREFIX is set to the folder that holds the library, its header and its runner.
include_guard(GLOBAL)
cmake_policy(VERSION 3.20)

find_program(AITBUILD_EXECUTABLE aitbuild REQUIRED)

function(aitbuild_add_model name manifest)
  cmake_parse_arguments(PARSE_ARGV 2 arg "STATIC" "TARGET" "OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "aitbuild_add_model does not take: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  cmake_path(ABSOLUTE_PATH manifest NORMALIZE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/aitbuild")
  set(prefix "${folder}/${name}")
  if(arg_TARGET)
    list(APPEND arg_OPTIONS --target "${arg_TARGET}")
  endif()
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.28)
    set(slots JOB_SERVER_AWARE TRUE)
  endif()

  if(arg_STATIC)
    set(link static)
    set(library "${prefix}/lib/lib${name}.a")
    add_library(${name} STATIC IMPORTED GLOBAL)
    set(needs "${prefix}/lib/lib${name}.needs")
    target_link_libraries(${name} INTERFACE "${needs}")
  else()
    set(link shared)
    set(needs "")
    set(library "${prefix}/lib/lib${name}.so")
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_SONAME "lib${name}.so")
  endif()
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${library}")
  file(MAKE_DIRECTORY "${prefix}/include")  # CMake requires it before the build
  target_include_directories(${name} INTERFACE "${prefix}/include")

  # Only aitbuild knows whether a model is up to date, so it runs every time. It leaves a file alone when its
  # content stays the same, and nothing is then relinked.
  add_custom_target(${name}_model ALL
    COMMAND "${AITBUILD_EXECUTABLE}" "${manifest}" --set "name=${name}" --set "options.link=${link}"
            --build-dir aitbuild --prefix "aitbuild/${name}" ${arg_OPTIONS}
    BYPRODUCTS "${library}" ${needs} "${prefix}/include/${name}.h"
    DEPENDS "${manifest}"
    COMMENT "Updating the model ${name}"
    VERBATIM ${slots})
  add_dependencies(${name} ${name}_model)
  set(${name}_PREFIX "${prefix}" PARENT_SCOPE)
endfunction()

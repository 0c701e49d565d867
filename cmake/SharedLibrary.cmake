# How libtroupe.so keeps apart from the program that loads it; docs/architecture.md has the reasons.

option(TROUPE_ISOLATE "Give libtroupe.so private copies of its dependencies" ON)
# From the library's own.
if(SKBUILD)
  set(TROUPE_PRIVATE_FOLDER libraries)
else()
  set(TROUPE_PRIVATE_FOLDER troupe/libraries)
endif()
set(TROUPE_PRIVATE_LIBRARIES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${TROUPE_PRIVATE_FOLDER})

# troupe_isolate(TARGET [FOLDER...]): once the target is linked, it uses the copies, and looks in the folders first.
function(troupe_isolate target)
  if(NOT TROUPE_ISOLATE)
    return()
  endif()
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(script ${PROJECT_SOURCE_DIR}/scripts/isolate_library.py)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE LINKER:--hash-style=gnu)
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND ${Python_EXECUTABLE} ${script} $<TARGET_FILE:${target}> ${TROUPE_PRIVATE_LIBRARIES} ${ARGN})
endfunction()

# In a wheel, which is to need nothing of the system, programs and modules use the copies too.
function(troupe_carry_libraries target)
  if(SKBUILD)
    troupe_isolate(${target} $ORIGIN/${TROUPE_PRIVATE_FOLDER})
  endif()
endfunction()

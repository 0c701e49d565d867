# What `cmake --install`, the Debian package and the wheel hold. docs/install.md is the guide.

include(GNUInstallDirs)
if(SKBUILD)
  set(library_folder troupe)
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
endif()

# Where runtime/io/installed_library.h looks for modules.
set(module_folder $<IF:$<BOOL:${SKBUILD}>,troupe,lib/troupe>)
get_property(modules GLOBAL PROPERTY TROUPE_MODULES)
install(TARGETS ${modules} DESTINATION ${module_folder})

if(TROUPE_ISOLATE)
  install(DIRECTORY ${TROUPE_PRIVATE_LIBRARIES}/ DESTINATION ${library_folder}/${TROUPE_PRIVATE_FOLDER})
endif()

# The library's whole path to those copies becomes `folder`, which is worked out at install time.
function(troupe_install_search_path folder)
  if(TROUPE_ISOLATE)
    install(CODE "
      get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
      get_filename_component(libraries \"${library_folder}\" ABSOLUTE BASE_DIR \"\${prefix}\")
      file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${libraries}/$<TARGET_FILE_NAME:troupe>\"
        OLD_RPATH \"${TROUPE_PRIVATE_LIBRARIES}\" NEW_RPATH \"${folder}\")")
  endif()
endfunction()

# A wheel keeps the library and the programs inside the package, and has no headers.
if(SKBUILD)
  set_target_properties(troupe_python PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${TROUPE_PRIVATE_FOLDER}")
  set_property(TARGET troupe PROPERTY VERSION)  # A wheel cannot hold links.
  install(TARGETS troupe troupe_python LIBRARY DESTINATION troupe NAMELINK_SKIP)
  troupe_install_search_path($ORIGIN)
  install(TARGETS troupe_cli troupe_serve DESTINATION troupe)
  return()
endif()

include(CMakePackageConfigHelpers)

option(TROUPE_INSTALL_AS_TENSORFLOW "Also install the library, the C headers and a .pc file under TensorFlow's names" OFF)
set(TROUPE_INSTALL_PYTHONDIR lib/python3/dist-packages CACHE STRING "Where the Python package goes, under the prefix")

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/troupe)
set(manual_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/troupe)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Troupe)
set(staging ${PROJECT_BINARY_DIR}/install)

install(TARGETS troupe_cli troupe_serve)
install(TARGETS troupe EXPORT Troupe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${header_folder})
troupe_install_search_path("\${libraries}/${TROUPE_PRIVATE_FOLDER}")
set(c_headers client/include/tensorflow client/include/tsl)
install(DIRECTORY client/include/troupe/ ${c_headers} DESTINATION ${header_folder})
# The manual keeps the repository's layout, so that its links hold.
install(FILES README.md DESTINATION ${manual_folder})
install(DIRECTORY docs examples DESTINATION ${manual_folder} PATTERN __pycache__ EXCLUDE PATTERN data EXCLUDE PATTERN results EXCLUDE)

install(DIRECTORY ${TROUPE_FORWARDING_HEADERS}/ DESTINATION ${header_folder})

# The public headers name a few of the runtime's, from the repository's root.
file(GLOB unread RELATIVE ${PROJECT_SOURCE_DIR} client/include/troupe/*.h)
set(public_headers)
set(status_header runtime/core/status.h)
while(unread)
  list(POP_FRONT unread header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(STRINGS ${header} included REGEX "^#include \"")
  list(TRANSFORM included REPLACE "^#include \"([^\"]*)\".*" "\\1")
  foreach(next ${included})
    if(EXISTS ${PROJECT_SOURCE_DIR}/${next} AND NOT next IN_LIST public_headers)
      list(APPEND public_headers ${next})
      list(APPEND unread ${next})
      cmake_path(GET next PARENT_PATH folder)
      if(NOT next STREQUAL status_header)
        install(FILES ${next} DESTINATION ${header_folder}/${folder})
      endif()
    endif()
  endforeach()
endwhile()

# The C++ API passes Abseil's types, whose layouts change with its releases. A result's type is no part of a symbol, so
# the linker would not notice. The header that they all include does.
file(READ ${status_header} status_text)
file(CONFIGURE OUTPUT ${staging}/status.h @ONLY CONTENT [[
#include "absl/base/config.h"
#if ABSL_LTS_RELEASE_VERSION != @absl_VERSION@
#error "Troupe's C++ API needs Abseil @absl_VERSION@. With another, use the C API or build Troupe again."
#endif

@status_text@]])
install(FILES ${staging}/status.h DESTINATION ${header_folder}/runtime/core)

install(EXPORT Troupe NAMESPACE Troupe:: FILE TroupeTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${staging}/TroupeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/TroupeConfig.cmake ${staging}/TroupeConfigVersion.cmake DESTINATION ${package_folder})

# The paths in a .pc file start from its own folder, so the prefix may be chosen at install time. `link` is the name
# that it gives to the linker.
function(troupe_install_pkg_config name version requires link libraries headers)
  cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_libraries)
  cmake_path(ABSOLUTE_PATH headers BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH includedir ${full_libraries} ${headers})
  configure_file(cmake/troupe.pc.in ${staging}/${libraries}/${name}.pc @ONLY)
  install(FILES ${staging}/${libraries}/${name}.pc DESTINATION ${libraries}/pkgconfig)
endfunction()
troupe_install_pkg_config(troupe ${PROJECT_VERSION} "absl_inlined_vector, absl_statusor, absl_strings" troupe
  ${library_folder} ${CMAKE_INSTALL_INCLUDEDIR})

function(troupe_install_link target folder name)
  file(MAKE_DIRECTORY ${staging}/${folder})
  file(CREATE_LINK ${target} ${staging}/${folder}/${name} SYMBOLIC)
  install(FILES ${staging}/${folder}/${name} DESTINATION ${folder})
endfunction()

# What TensorFlow's own C library installs. The ".2" names are those that programs already linked to it ask for.
set(soname libtroupe.so.${PROJECT_VERSION_MAJOR})
function(troupe_install_as_tensorflow libraries headers)
  troupe_install_pkg_config(tensorflow 2.19.0 "" tensorflow ${libraries} ${headers})
  install(DIRECTORY ${c_headers} DESTINATION ${headers})
  foreach(name tensorflow tensorflow_framework)
    troupe_install_link(${soname} ${libraries} lib${name}.so)
    troupe_install_link(${soname} ${libraries} lib${name}.so.2)
  endforeach()
endfunction()

# A prefix of its own, where nothing looks unless it is told to.
set(stand_in ${library_folder}/troupe/tensorflow)
troupe_install_as_tensorflow(${stand_in}/lib ${stand_in}/include)
troupe_install_link(../../../${soname} ${stand_in}/lib ${soname})
if(TROUPE_ISOLATE)
  troupe_install_link(../../../../${TROUPE_PRIVATE_FOLDER} ${stand_in}/lib/troupe libraries)
endif()
if(TROUPE_INSTALL_AS_TENSORFLOW)
  install(CODE "set(libraries \"${library_folder}\")")
  install(SCRIPT cmake/SpareTensorFlow.cmake)
  troupe_install_as_tensorflow(${library_folder} ${CMAKE_INSTALL_INCLUDEDIR})
endif()

if(TARGET troupe_python)
  set(python_folder ${TROUPE_INSTALL_PYTHONDIR}/troupe)
  cmake_path(ABSOLUTE_PATH python_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_python_folder)
  file(RELATIVE_PATH to_library ${full_python_folder} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(troupe_python PROPERTIES
    INSTALL_RPATH "$ORIGIN/${to_library};$ORIGIN/${to_library}/${TROUPE_PRIVATE_FOLDER}")
  install(TARGETS troupe_python DESTINATION ${python_folder})
  install(DIRECTORY client/python/troupe/ DESTINATION ${python_folder} PATTERN __pycache__ EXCLUDE)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/prerm)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Troupe project")
set(CPACK_PACKAGE_DESCRIPTION "The troupe command, the C and C++ library with its headers, and the Python package.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SET_DESTDIR ON)  # So that the library learns its true path.
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(PYARROW_DIR)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PYARROW_DIR})  # Debian has no Arrow to depend on.
endif()
# Beyond the libraries that are linked: the headers that Troupe's own include.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libabsl-dev)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin | mpich, python3-numpy")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
include(CPack)

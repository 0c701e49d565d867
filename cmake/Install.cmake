# What `cmake --install`, the Debian package and the wheel hold. docs/install.md is the guide.

# Where runtime/io/installed_library.h looks for modules.
set(module_folder $<IF:$<BOOL:${SKBUILD}>,troupe,lib/troupe>)
install(TARGETS troupe_unicode DESTINATION ${module_folder})
if(TARGET troupe_parquet)
  install(TARGETS troupe_parquet DESTINATION ${module_folder})
endif()

# A wheel keeps the library inside the package, and has no headers.
if(SKBUILD)
  set_target_properties(troupe_python PROPERTIES INSTALL_RPATH $ORIGIN)
  set_property(TARGET troupe PROPERTY VERSION)  # A wheel cannot hold links.
  install(TARGETS troupe troupe_python LIBRARY DESTINATION troupe NAMELINK_SKIP)
  install(TARGETS troupe_cli troupe_serve DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(TROUPE_INSTALL_AS_TENSORFLOW "Also install the library, the C headers and a .pc file under TensorFlow's names" OFF)
set(TROUPE_INSTALL_PYTHONDIR lib/python3/dist-packages CACHE STRING "Where the Python package goes, under the prefix")

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/troupe)
set(manual_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/troupe)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Troupe)
set(staging ${PROJECT_BINARY_DIR}/install)

install(TARGETS troupe_cli troupe_serve)
install(TARGETS troupe EXPORT Troupe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${header_folder})
install(DIRECTORY client/include/troupe/ client/include/tensorflow DESTINATION ${header_folder})
# The manual keeps the repository's layout, so that its links hold.
install(FILES README.md DESTINATION ${manual_folder})
install(DIRECTORY docs examples DESTINATION ${manual_folder} PATTERN __pycache__ EXCLUDE PATTERN data EXCLUDE PATTERN results EXCLUDE)

install(DIRECTORY ${TROUPE_FORWARDING_HEADERS}/ DESTINATION ${header_folder})

# The public headers name a few of the runtime's, from the repository's root.
file(GLOB unread RELATIVE ${PROJECT_SOURCE_DIR} client/include/troupe/*.h)
set(public_headers)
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
      install(FILES ${next} DESTINATION ${header_folder}/${folder})
    endif()
  endforeach()
endwhile()

install(EXPORT Troupe NAMESPACE Troupe:: FILE TroupeTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${staging}/TroupeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/TroupeConfig.cmake ${staging}/TroupeConfigVersion.cmake DESTINATION ${package_folder})

# The paths in a .pc file start from its own folder, so the prefix may be chosen at install time.
function(troupe_install_pkg_config name version requires)
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/troupe.pc.in ${staging}/${name}.pc @ONLY)
  install(FILES ${staging}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
troupe_install_pkg_config(troupe ${PROJECT_VERSION} "absl_inlined_vector, absl_statusor, absl_strings")

if(TROUPE_INSTALL_AS_TENSORFLOW)
  troupe_install_pkg_config(tensorflow 2.19.0 "")
  install(DIRECTORY client/include/tensorflow TYPE INCLUDE)
  # The ".2" names are those that programs already linked to TensorFlow ask for.
  foreach(name libtensorflow.so libtensorflow.so.2 libtensorflow_framework.so libtensorflow_framework.so.2)
    file(CREATE_LINK libtroupe.so.${PROJECT_VERSION_MAJOR} ${staging}/${name} SYMBOLIC)
    install(FILES ${staging}/${name} TYPE LIB)
  endforeach()
endif()

if(TARGET troupe_python)
  set(python_folder ${TROUPE_INSTALL_PYTHONDIR}/troupe)
  cmake_path(ABSOLUTE_PATH python_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_python_folder)
  file(RELATIVE_PATH to_library ${full_python_folder} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(troupe_python PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  install(TARGETS troupe_python DESTINATION ${python_folder})
  install(DIRECTORY client/python/troupe/ DESTINATION ${python_folder} PATTERN __pycache__ EXCLUDE)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-numpy)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/prerm)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Troupe project")
set(CPACK_PACKAGE_DESCRIPTION "The troupe command, the C and C++ library with its headers, and the Python package.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(PYARROW_DIR)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PYARROW_DIR})  # Debian has no Arrow to depend on.
endif()
# Beyond the libraries that are linked: mpirun, and the headers that Troupe's own include.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libabsl-dev, openmpi-bin")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
include(CPack)

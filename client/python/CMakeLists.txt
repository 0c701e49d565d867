# The `troupe` package, importable from python/ in the build folder.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "A wheel needs Python's headers (python3-dev) and nanobind.")
  endif()
  message(STATUS "Skipping the Python package: give -DPython_EXECUTABLE a Python that has nanobind and its headers")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/troupe)
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cc)
# The stable ABI takes effect in a wheel for Python 3.12 or later.
nanobind_add_module(troupe_python STABLE_ABI NB_DOMAIN troupe NB_SUPPRESS_WARNINGS ${native_sources})
target_link_libraries(troupe_python PRIVATE Troupe::troupe)
target_compile_definitions(troupe_python PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
set_target_properties(troupe_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_RPATH ${TROUPE_PRIVATE_LIBRARIES})
troupe_isolate(troupe_python)

file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/troupe
  troupe/*.py troupe/*.pyi troupe/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${python_sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/troupe/${source} ${package}/${source} SYMBOLIC)
endforeach()

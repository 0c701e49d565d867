# Runs at install time, and stops if the folder `libraries` of the prefix holds TensorFlow's own library.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
get_filename_component(libraries "${libraries}" ABSOLUTE BASE_DIR "${prefix}")
file(GLOB found "$ENV{DESTDIR}${libraries}/libtensorflow.so*" "$ENV{DESTDIR}${libraries}/libtensorflow_framework.so*")
foreach(library IN LISTS found)
  get_filename_component(real "${library}" REALPATH)
  if(EXISTS "${real}" AND NOT real MATCHES "/libtroupe[^/]*$")
    message(FATAL_ERROR "${library} is TensorFlow's own, and is not replaced. Remove it, or choose another prefix.")
  endif()
endforeach()

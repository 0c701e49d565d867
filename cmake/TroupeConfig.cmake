# find_package(Troupe) gives the target Troupe::troupe.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/TroupeTargets.cmake)

# Part of Troupe's own build, and also a project that uses an installed Troupe.
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET Troupe::troupe)
  project(TroupeExamples CXX)
  find_package(Troupe REQUIRED)
endif()

foreach(example custom_op interpreter train)
  add_executable(example_${example} ${example}.cc)
  target_link_libraries(example_${example} PRIVATE Troupe::troupe)
endforeach()

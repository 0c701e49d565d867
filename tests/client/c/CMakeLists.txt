# Each program must print what it printed against TensorFlow, which record.sh put in the .expected file of its name.
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wpedantic)

add_library(c_test_support OBJECT support.c)
target_link_libraries(c_test_support PUBLIC troupe)

file(GLOB recordings CONFIGURE_DEPENDS *.expected)
foreach(recording ${recordings})
  cmake_path(GET recording STEM name)
  add_executable(c_${name} ${name}.c)
  target_link_libraries(c_${name} PRIVATE c_test_support)
  add_test(NAME c_${name} COMMAND bash -o pipefail -c "\"$0\" | diff \"$1\" -" $<TARGET_FILE:c_${name}> ${recording})
  set_tests_properties(c_${name} PROPERTIES TIMEOUT 60 WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

add_executable(serve_model ${PROJECT_SOURCE_DIR}/examples/c/serve_model.c)
target_link_libraries(serve_model PRIVATE troupe)
add_test(NAME c_example COMMAND serve_model ${PROJECT_SOURCE_DIR}/tests/fixtures/io/model local://2)
set_tests_properties(c_example PROPERTIES PASS_REGULAR_EXPRESSION "^result 1 starts with 2\n$" TIMEOUT 60)

# The losses are those that the program prints against TensorFlow.
add_executable(train_cnn ${PROJECT_SOURCE_DIR}/examples/c/train_cnn.c)
target_link_libraries(train_cnn PRIVATE troupe)
add_test(NAME c_training_example COMMAND train_cnn)
set_tests_properties(c_training_example PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION
  "^step 0: loss 0.68.\nstep 20: loss 0.53.\nstep 40: loss 0.22.\nstep 60: loss 0.08.\n$")

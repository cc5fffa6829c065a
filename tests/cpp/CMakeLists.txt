# Each *_test.cpp is a program that exits with 0 if all is well. .ci/sanitize builds and runs them.
cmake_minimum_required(VERSION 3.20)
project(rainbowx_tests LANGUAGES CXX)
enable_testing()

add_subdirectory(../../cpp/core core)
add_subdirectory(../../cpp/kernels kernels)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ../../cpp/core/src)
  target_link_libraries(${name} PRIVATE rainbowx::core)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_link_libraries(kernels_test PRIVATE rainbowx_kernels)

# These run a second time, on the code for processors without AVX2.
foreach(name IN ITEMS frame_codec_test preprocess_test)
  add_test(NAME ${name}_portable COMMAND ${name})
  set_tests_properties(${name}_portable PROPERTIES ENVIRONMENT RAINBOWX_VECTOR_PATH=portable)
endforeach()

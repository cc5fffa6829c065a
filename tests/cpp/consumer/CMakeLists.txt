# Another project's use of the core, with no Python.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)

add_subdirectory(../../../cpp/core rainbowx)

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE rainbowx::core)

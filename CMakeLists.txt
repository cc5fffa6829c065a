cmake_minimum_required(VERSION 3.20)
project(rainbowx LANGUAGES CXX)

add_subdirectory(cpp/core)
add_subdirectory(cpp/kernels)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources})
target_link_libraries(_core PRIVATE rainbowx::core)

pybind11_add_module(_kernels NO_EXTRAS cpp/kernels/module.cpp)
target_include_directories(_kernels PRIVATE cpp/bindings)
target_link_libraries(_kernels PRIVATE rainbowx_kernels)

install(TARGETS _core _kernels DESTINATION rainbowx)
install(DIRECTORY configs DESTINATION rainbowx)

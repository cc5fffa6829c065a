cmake_minimum_required(VERSION 3.20)
project(rainbowx LANGUAGES CXX)

add_subdirectory(cpp/core)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources})
target_link_libraries(_core PRIVATE rainbowx::core)

install(TARGETS _core DESTINATION rainbowx)
install(DIRECTORY configs DESTINATION rainbowx)

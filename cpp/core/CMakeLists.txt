cmake_minimum_required(VERSION 3.20)
project(rainbowx_core LANGUAGES CXX)

find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(rainbowx_core STATIC ${core_sources})
add_library(rainbowx::core ALIAS rainbowx_core)
target_include_directories(rainbowx_core PUBLIC include)
target_compile_features(rainbowx_core PUBLIC cxx_std_20)
target_link_libraries(rainbowx_core PUBLIC Threads::Threads)
set_target_properties(rainbowx_core PROPERTIES POSITION_INDEPENDENT_CODE ON)

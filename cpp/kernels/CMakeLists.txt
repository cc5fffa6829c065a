add_library(
  rainbowx_kernels STATIC
  adam.cpp convolution.cpp layer_norm.cpp linear.cpp patches.cpp quantile_loss.cpp
  small_linear.cpp weight_gradient.cpp
)
target_include_directories(rainbowx_kernels PUBLIC .)
target_link_libraries(rainbowx_kernels PUBLIC rainbowx::core)
set_target_properties(rainbowx_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
# These let loops use vector square roots and fused multiply-adds. None reorders a sum.
target_compile_options(
  rainbowx_kernels PUBLIC -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi
)

# PyTorch loads GNU's OpenMP, whose threads are then shared. A second runtime would compete.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT APPLE)
  find_package(OpenMP)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(rainbowx_kernels PUBLIC OpenMP::OpenMP_CXX)
  endif()
endif()

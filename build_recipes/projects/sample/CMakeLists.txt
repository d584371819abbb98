# Two faults are here on purpose, for the recipe's patches to fix.
cmake_minimum_required(VERSION 3.26)
set(CMAKE_CUDA_ARCHITECTURES OFF)
project(sample LANGUAGES CXX CUDA)

set(ARCHS "$ENV{TORCH_CUDA_ARCH_LIST}")
list(TRANSFORM ARCHS REPLACE "[.]" "")
list(TRANSFORM ARCHS REPLACE "[af]$" "")

add_library(kernels MODULE)

function(add_kernel source)
  target_sources(kernels PRIVATE kernels/${source})
  foreach(code ${ARGN})
    string(REGEX REPLACE "^[a-z]+_" "" arch ${code})
    set_property(SOURCE kernels/${source} APPEND PROPERTY
      COMPILE_OPTIONS "-gencode=arch=compute_${arch},code=${code}")
  endforeach()
endfunction()

list(TRANSFORM ARCHS PREPEND sm_ OUTPUT_VARIABLE NATIVE)
add_kernel(square.cu ${NATIVE})
add_kernel(matmul.cu sm_80 compute_80)

# The FP4 conversion exists only from 10.0 on, and only with a suffix.
list(FILTER NATIVE INCLUDE REGEX "^sm_1[0-9][0-9][af]$")
if(NATIVE)
  add_kernel(fp4.cu ${NATIVE})
endif()

install(TARGETS kernels LIBRARY DESTINATION blackwheel_sample)

# Configured by the Makefile, which installs the pinned toolchain and passes its prefixes.
cmake_minimum_required(VERSION 3.28)
project(trainer VERSION 0.4.0 LANGUAGES CXX)

set(TRAINER_PREFIX "" CACHE PATH "The prefix with the compiler and the libraries")
set(TRAINER_TORCH_PREFIX "${TRAINER_PREFIX}" CACHE PATH "The prefix with LibTorch")
set(TRAINER_FLAVOR cpu CACHE STRING "cpu, cuda121, cuda129 or wheel")
set(TRAINER_SANITIZE "" CACHE STRING "A -fsanitize= list")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(src)
add_subdirectory(entrypoint)
enable_testing()
add_subdirectory(tests EXCLUDE_FROM_ALL)
if(NOT TRAINER_SANITIZE)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()

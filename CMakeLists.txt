cmake_minimum_required(VERSION 3.20...3.25)
project(aotxla LANGUAGES C)

include(cmake/aotxla-config.cmake)

# A project that adds this folder gets aotxla_add_library and nothing else.
if(NOT CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  return()
endif()

# The runtime as it is kept. Each generated model has its own copy, with its name in place of NAME.
find_package(Threads REQUIRED)
add_library(aotxla_runtime STATIC runtime_c/NAME_fork_join.c runtime_c/NAME_pool.c runtime_c/NAME_run.c)
target_include_directories(aotxla_runtime PUBLIC runtime_c)
target_compile_features(aotxla_runtime PUBLIC c_std_99)
target_compile_options(aotxla_runtime PUBLIC -Wall -Wextra)
target_link_libraries(aotxla_runtime PUBLIC Threads::Threads m)

enable_testing()
add_subdirectory(tests/c)
add_subdirectory(examples/controller)
add_test(NAME controller COMMAND balance)

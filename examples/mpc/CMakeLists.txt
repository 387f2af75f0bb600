cmake_minimum_required(VERSION 3.20)
project(mpc_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

aotxla_add_library(drone SOURCE drone.py:model WITH_EXAMPLES MEASURE_STACK) # needs JAX

add_executable(fly main.c)
target_compile_features(fly PRIVATE c_std_11)
target_link_libraries(fly PRIVATE drone m)

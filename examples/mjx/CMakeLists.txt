cmake_minimum_required(VERSION 3.20)
project(mjx_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

aotxla_add_library(hopper SOURCE hopper.py:model DEPENDS hopper.xml) # needs JAX and mujoco-mjx

add_executable(hop main.c)
target_compile_features(hop PRIVATE c_std_11)
target_link_libraries(hop PRIVATE hopper m)

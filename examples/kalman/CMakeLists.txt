cmake_minimum_required(VERSION 3.20)
project(kalman_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

enable_testing()
aotxla_add_library(cartpole SOURCE cartpole.py:model SELF_TEST) # needs JAX

add_executable(stabilise main.c)
target_compile_features(stabilise PRIVATE c_std_11)
target_link_libraries(stabilise PRIVATE cartpole m)
add_test(NAME stabilise COMMAND stabilise)

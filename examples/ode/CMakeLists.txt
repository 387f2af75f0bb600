cmake_minimum_required(VERSION 3.20)
project(ode_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

aotxla_add_library(predator_prey SOURCE predator_prey.py:model) # needs JAX and diffrax

add_executable(fit main.c)
target_compile_features(fit PRIVATE c_std_11)
target_link_libraries(fit PRIVATE predator_prey m)

cmake_minimum_required(VERSION 3.20)
project(controller LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

aotxla_add_library(controller SOURCE controller.hlo) # or, with JAX installed, controller.py:model

add_executable(balance main.c)
target_compile_features(balance PRIVATE c_std_11)
target_link_libraries(balance PRIVATE controller m)

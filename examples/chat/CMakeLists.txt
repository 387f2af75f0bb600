cmake_minimum_required(VERSION 3.20)
project(chat_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

# Needs JAX, huggingface_hub and safetensors. The two entry points share one copy of the layers.
aotxla_add_library(smollm ENTRIES read=smollm.py:read step=smollm.py:step)

add_executable(chat main.c pairs.c)
target_compile_features(chat PRIVATE c_std_11)
target_link_libraries(chat PRIVATE smollm)

# The tokeniser's vocabulary, as a C initialiser.
find_package(Python3 REQUIRED COMPONENTS Interpreter) # the one that has aotxla
add_custom_command(OUTPUT vocabulary.inc DEPENDS vocabulary.py VERBATIM
                   COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/vocabulary.py" vocabulary.inc)
target_sources(chat PRIVATE vocabulary.inc)
target_include_directories(chat PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

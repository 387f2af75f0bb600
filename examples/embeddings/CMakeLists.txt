cmake_minimum_required(VERSION 3.20)
project(embeddings_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()

aotxla_add_library(minilm SOURCE minilm.py:model) # needs JAX, huggingface_hub and safetensors

add_executable(embed main.c wordpiece.c)
target_compile_features(embed PRIVATE c_std_11)
target_link_libraries(embed PRIVATE minilm m)

# The tokeniser's vocabulary, as a C initialiser.
find_package(Python3 REQUIRED COMPONENTS Interpreter) # the one that has aotxla
add_custom_command(OUTPUT vocabulary.inc DEPENDS vocabulary.py VERBATIM
                   COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/vocabulary.py" vocabulary.inc)
target_sources(embed PRIVATE vocabulary.inc)
target_include_directories(embed PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

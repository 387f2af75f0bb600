# Defines aotxla_add_library, which docs/cmake.md describes.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "aotxla needs CMake 3.20 or newer. `pip install cmake` brings one.")
endif()
cmake_policy(VERSION 3.20...3.25)

# The command that runs the compiler that this file came with, on the build machine.
function(_aotxla_command result)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  # In a wheel the root is PREFIX/lib/python3.N/site-packages/aotxla. Otherwise it is a checkout.
  if(EXISTS "${root}/cli.py")
    set(hints "${root}/../../../../bin")
    set(command)
  else()
    set(hints "${root}/.venv/bin")
    cmake_path(CONVERT "${root};$ENV{PYTHONPATH}" TO_NATIVE_PATH_LIST search_path)
    string(REGEX REPLACE "[:;]$" "" search_path "${search_path}")
    set(command "${CMAKE_COMMAND}" -E env "PYTHONPATH=${search_path}")
  endif()
  if(NOT Python3_EXECUTABLE)
    set(Python3_EXECUTABLE "${Python_EXECUTABLE}")
  endif()
  cmake_path(GET Python3_EXECUTABLE PARENT_PATH beside_python)

  find_program(AOTXLA_EXECUTABLE aotxla HINTS ${beside_python} "${hints}" NO_CMAKE_FIND_ROOT_PATH
               DOC "The aotxla command")
  if(AOTXLA_EXECUTABLE)
    list(APPEND command "${AOTXLA_EXECUTABLE}")
  else()
    if(NOT Python3_EXECUTABLE)
      unset(Python3_EXECUTABLE)
      find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
    endif()
    list(APPEND command "${Python3_EXECUTABLE}" -m aotxla)
  endif()
  set(${result} "${command}" PARENT_SCOPE)
endfunction()

function(_aotxla_default_target result)
  if(NOT CMAKE_CROSSCOMPILING)
    set(${result} native PARENT_SCOPE)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
    set(${result} neon PARENT_SCOPE)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    set(${result} sse2 PARENT_SCOPE)
  else()
    set(${result} plain PARENT_SCOPE)
  endif()
endfunction()

# The flags that aotxla itself builds with. Asking for them also shows that the command works.
function(_aotxla_flags result command processor)
  execute_process(COMMAND ${command} flags "--target=${processor}"
                  OUTPUT_VARIABLE flags ERROR_VARIABLE problem RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "`aotxla flags` failed (${status}). If aotxla is not installed, install it with pip, "
                        "and set AOTXLA_EXECUTABLE to its command.\n${problem}")
  endif()
  separate_arguments(flags UNIX_COMMAND "${flags}")
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

function(aotxla_add_library library)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED;PORTABLE;PROFILE;NO_THREADS" "SOURCE;NAME;TARGET;CONSTANTS"
                        "DIMS;CUSTOM_CALLS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR NOT DEFINED arg_SOURCE)
    list(JOIN ARGV " " given)
    message(FATAL_ERROR "aotxla_add_library(${given}) does not match\n"
                        "  aotxla_add_library(<library> SOURCE <model> [NAME <name>] [TARGET <processor>]\n"
                        "    [CONSTANTS <file>] [DIMS <name>=<size>...] [CUSTOM_CALLS <target>=<symbol>...]\n"
                        "    [DEPENDS <file>...] [SHARED] [PORTABLE] [PROFILE] [NO_THREADS])")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "aotxla_add_library builds C. Add C to the languages of project().")
  endif()
  if(NOT DEFINED arg_NAME)
    string(MAKE_C_IDENTIFIER "${library}" arg_NAME)
  endif()
  if(NOT DEFINED arg_TARGET)
    _aotxla_default_target(arg_TARGET)
  endif()
  _aotxla_command(aotxla)
  _aotxla_flags(flags "${aotxla}" "${arg_TARGET}")

  cmake_path(ABSOLUTE_PATH arg_SOURCE NORMALIZE)
  string(REGEX REPLACE "\\.py:[A-Za-z0-9_]+$" ".py" inputs "${arg_SOURCE}")
  set(arguments "${arg_SOURCE}" "--name=${arg_NAME}" "--target=${arg_TARGET}")
  if(DEFINED arg_CONSTANTS)
    cmake_path(ABSOLUTE_PATH arg_CONSTANTS NORMALIZE)
    list(APPEND arguments "--constants=${arg_CONSTANTS}")
    list(APPEND inputs "${arg_CONSTANTS}")
  endif()
  list(TRANSFORM arg_DIMS PREPEND "--dim=")
  list(TRANSFORM arg_CUSTOM_CALLS PREPEND "--custom-call=")
  list(APPEND arguments ${arg_DIMS} ${arg_CUSTOM_CALLS})
  if(arg_PORTABLE OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    list(APPEND arguments --portable)
  endif()
  if(arg_PROFILE)
    list(APPEND arguments --profile)
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${library}.aotxla")
  include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/aotxla-slots.cmake")
  add_custom_command(
    OUTPUT "${folder}/${arg_NAME}.h" ${slots}
    COMMAND ${aotxla} generate ${arguments} -o "${folder}"
    COMMAND "${CMAKE_COMMAND}" "-Dfolder=${folder}" "-Dname=${arg_NAME}"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/aotxla-slots.cmake"
    DEPENDS ${inputs} ${arg_DEPENDS}
    COMMENT "Generating C for ${library}"
    VERBATIM)

  if(arg_SHARED)
    add_library(${library} SHARED "${folder}/${arg_NAME}.h" ${slots})
  else()
    add_library(${library} STATIC "${folder}/${arg_NAME}.h" ${slots})
  endif()
  target_include_directories(${library} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_compile_features(${library} PRIVATE c_std_99)
  # Each unit has its own static functions, and the linker's optimiser would not find the file of constants.
  set_target_properties(${library} PROPERTIES UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF)
  if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${library} PRIVATE -fno-lto -fno-fast-math ${flags})
    target_link_libraries(${library} PRIVATE m)
  endif()
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Generic")
    set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  if(arg_NO_THREADS OR CMAKE_SYSTEM_NAME STREQUAL "Generic")
    target_compile_definitions(${library} PRIVATE AOTXLA_NO_THREADS)
  else()
    find_package(Threads REQUIRED)
    target_link_libraries(${library} PRIVATE Threads::Threads)
  endif()
endfunction()

# Defines aotxla_add_library, which docs/cmake.md describes.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "aotxla needs CMake 3.20 or newer. `pip install cmake` brings one.")
endif()
cmake_policy(VERSION 3.20...3.25)

# The command that runs the compiler that this file came with, on the build machine.
function(_aotxla_command result)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  # In a wheel the root is PREFIX/lib/python3.N/site-packages/aotxla, or on Windows
  # PREFIX/Lib/site-packages/aotxla. Otherwise it is a checkout.
  if(EXISTS "${root}/cli.py")
    set(hints "${root}/../../../../bin" "${root}/../../../Scripts")
    set(command)
  else()
    set(hints "${root}/.venv/bin" "${root}/.venv/Scripts")
    set(search_path "${root}")
    if(NOT CMAKE_HOST_WIN32 AND NOT "$ENV{PYTHONPATH}" STREQUAL "") # Windows' separator would split the command
      string(APPEND search_path ":$ENV{PYTHONPATH}")
    endif()
    set(command "${CMAKE_COMMAND}" -E env "PYTHONPATH=${search_path}")
  endif()
  if(NOT Python3_EXECUTABLE)
    set(Python3_EXECUTABLE "${Python_EXECUTABLE}")
  endif()
  cmake_path(GET Python3_EXECUTABLE PARENT_PATH beside_python)

  find_program(AOTXLA_EXECUTABLE aotxla HINTS ${beside_python} ${hints} NO_CMAKE_FIND_ROOT_PATH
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
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^wasm32$")
    set(${result} wasm PARENT_SCOPE)
  else()
    set(${result} plain PARENT_SCOPE)
  endif()
endfunction()

# The flags that aotxla itself builds with. Asking for them also shows that the command works.
function(_aotxla_flags result command options)
  execute_process(COMMAND ${command} flags ${options}
                  OUTPUT_VARIABLE flags ERROR_VARIABLE problem RESULT_VARIABLE status)
  if(problem MATCHES "^error: ")
    message(FATAL_ERROR "aotxla_add_library: ${problem}")
  elseif(NOT status EQUAL 0)
    message(FATAL_ERROR "`aotxla flags` failed (${status}). If aotxla is not installed, install it with pip, "
                        "and set AOTXLA_EXECUTABLE to its command.\n${problem}")
  endif()
  separate_arguments(flags UNIX_COMMAND "${flags}")
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# Appends --fast-math to the list if the caller has the option FAST_MATH, and so on.
function(_aotxla_append_switches list)
  foreach(switch IN LISTS ARGN)
    if(arg_${switch})
      string(TOLOWER "--${switch}" flag)
      string(REPLACE "_" "-" flag "${flag}")
      list(APPEND ${list} "${flag}")
    endif()
  endforeach()
  set(${list} "${${list}}" PARENT_SCOPE)
endfunction()

# Makes a model's path absolute, and appends the file that it is in to the caller's `inputs`.
function(_aotxla_resolve_model variable)
  cmake_path(ABSOLUTE_PATH ${variable} NORMALIZE OUTPUT_VARIABLE model)
  string(REGEX REPLACE "\\.py:[A-Za-z0-9_]+$" ".py" file "${model}")
  set(${variable} "${model}" PARENT_SCOPE)
  set(inputs ${inputs} "${file}" PARENT_SCOPE)
endfunction()

# Each entry point has at most a compute function for each variant.
function(_aotxla_count_functions result entries processor)
  string(REPLACE "x86-64" "avx512-bf16,avx512-vnni,avx512,avx2-vnni,avx2,sse2" variants "${processor}")
  string(REPLACE "," ";" variants "${variants}")
  list(LENGTH variants variant_count)
  list(LENGTH entries entry_count)
  math(EXPR count "${variant_count} * ${entry_count}")
  set(${result} ${count} PARENT_SCOPE)
endfunction()

# A program, and a test that runs it, under CMAKE_CROSSCOMPILING_EMULATOR if there is one.
function(_aotxla_add_self_test library source)
  add_executable(${library}_self_test "${source}")
  target_link_libraries(${library}_self_test PRIVATE ${library} $<$<NOT:$<C_COMPILER_ID:MSVC>>:m>)
  target_compile_definitions(${library}_self_test PRIVATE $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS>)
  target_compile_features(${library}_self_test PRIVATE c_std_99)
  add_test(NAME ${library}_self_test COMMAND ${library}_self_test)
endfunction()

# What links the library waits for it, and then finds first a copy of the header with the measured stack bound.
function(_aotxla_measure_stack library aotxla folder header)
  set(measured "${folder}/measured$<CONFIG>")
  set(system)
  if(CMAKE_SYSTEM_NAME STREQUAL "Generic")
    set(system --bare-metal)
  endif()
  target_compile_options(${library} PRIVATE -fstack-usage)
  add_custom_command(
    OUTPUT "${measured}/${header}"
    COMMAND ${aotxla} stack "${folder}/${header}" "$<TARGET_OBJECTS:${library}>" ${system} -o "${measured}/${header}"
    DEPENDS ${library}
    COMMENT "Measuring the stack of ${library}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(${library}_stack DEPENDS "${measured}/${header}")
  add_library(${library}_measured INTERFACE)
  add_dependencies(${library}_measured ${library}_stack)
  target_link_libraries(${library} INTERFACE "$<BUILD_INTERFACE:${library}_measured>")
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${measured}>")
endfunction()

function(aotxla_add_library library)
  set(switches FAST_MATH NO_NANS NO_INFINITIES FINITE_MATH FAST_MIN_MAX FLUSH_SUBNORMALS OPTIMIZE_SIZE
               SEPARATE_WEIGHTS MPI PROFILE DEBUG_INFO DUMP_CONSTANTS WITH_EXAMPLES CASADI)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED;PORTABLE;MEASURE_STACK;NO_THREADS;SELF_TEST;${switches}"
                        "SOURCE;NAME;TARGET;CONSTANTS;DUMP;INPUTS;TOLERANCE"
                        "ENTRIES;DIMS;CUSTOM_CALLS;CFLAGS;LOG;DEPENDS")
  set(models ${arg_SOURCE} ${arg_ENTRIES})
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR NOT models OR (arg_SOURCE AND arg_ENTRIES))
    list(JOIN ARGV " " given)
    message(FATAL_ERROR "aotxla_add_library(${given}) does not match\n"
                        "  aotxla_add_library(<library> SOURCE <model> | ENTRIES <name>=<model>...\n"
                        "    [NAME <name>] [TARGET <processor>] [SEPARATE_WEIGHTS]\n"
                        "    [CONSTANTS <file>] [DIMS <name>=<size>...] [CUSTOM_CALLS <target>=<symbol>...]\n"
                        "    [DEPENDS <file>...] [SHARED] [MPI] [PORTABLE] [NO_THREADS] [WITH_EXAMPLES]\n"
                        "    [CASADI] [MEASURE_STACK]\n"
                        "    [FAST_MATH] [NO_NANS] [NO_INFINITIES] [FINITE_MATH] [FAST_MIN_MAX] [FLUSH_SUBNORMALS]\n"
                        "    [OPTIMIZE_SIZE] [CFLAGS <flag>...] [PROFILE] [DEBUG_INFO]\n"
                        "    [LOG <instruction>...] [DUMP <folder> [DUMP_CONSTANTS]]\n"
                        "    [SELF_TEST [INPUTS <file>] [TOLERANCE <x>]])")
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
  set(build_options "--target=${arg_TARGET}")
  _aotxla_append_switches(build_options OPTIMIZE_SIZE DEBUG_INFO)
  _aotxla_flags(flags "${aotxla}" "${build_options}")

  set(inputs)
  set(arguments "--name=${arg_NAME}" "--target=${arg_TARGET}")
  if(DEFINED arg_SOURCE)
    _aotxla_resolve_model(arg_SOURCE)
    list(APPEND arguments "${arg_SOURCE}")
  endif()
  foreach(entry IN LISTS arg_ENTRIES)
    if(NOT entry MATCHES "^([^=]+)=(.+)$")
      message(FATAL_ERROR "The entry point '${entry}' of ${library} is not a name and a model, such as step=step.hlo.")
    endif()
    set(entry_name "${CMAKE_MATCH_1}")
    set(entry_model "${CMAKE_MATCH_2}")
    _aotxla_resolve_model(entry_model)
    list(APPEND arguments "--entry=${entry_name}=${entry_model}")
  endforeach()
  if(DEFINED arg_CONSTANTS)
    cmake_path(ABSOLUTE_PATH arg_CONSTANTS NORMALIZE)
    list(APPEND arguments "--constants=${arg_CONSTANTS}")
    list(APPEND inputs "${arg_CONSTANTS}")
  endif()
  list(TRANSFORM arg_DIMS PREPEND "--dim=")
  list(TRANSFORM arg_CUSTOM_CALLS PREPEND "--custom-call=")
  list(TRANSFORM arg_LOG PREPEND "--log=")
  list(APPEND arguments ${arg_DIMS} ${arg_CUSTOM_CALLS} ${arg_LOG})
  _aotxla_append_switches(arguments ${switches})
  if(arg_PORTABLE OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    list(APPEND arguments --portable)
  endif()
  if(DEFINED arg_DUMP)
    cmake_path(ABSOLUTE_PATH arg_DUMP BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE)
    list(APPEND arguments "--dump=${arg_DUMP}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${library}.aotxla")
  set(weights)
  if(arg_SEPARATE_WEIGHTS)
    set(weights "${folder}/${arg_NAME}.weights")
  endif()
  set(self_test)
  if(arg_SELF_TEST)
    set(self_test "${folder}/${arg_NAME}_self_test.c")
    list(APPEND arguments --self-test)
  endif()
  if(DEFINED arg_INPUTS)
    cmake_path(ABSOLUTE_PATH arg_INPUTS NORMALIZE)
    list(APPEND arguments "--inputs=${arg_INPUTS}")
    list(APPEND inputs "${arg_INPUTS}")
  endif()
  if(DEFINED arg_TOLERANCE)
    list(APPEND arguments "--tolerance=${arg_TOLERANCE}")
  endif()
  _aotxla_count_functions(functions "${models}" "${arg_TARGET}")
  if(arg_CASADI)  # three derivatives go with each
    math(EXPR functions "4 * ${functions}")
  endif()
  include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/aotxla-slots.cmake")
  add_custom_command(
    OUTPUT "${folder}/${arg_NAME}.h" ${slots} ${weights} ${self_test}
    COMMAND ${aotxla} generate ${arguments} -o "${folder}" "--depfile=${folder}/${arg_NAME}.d"
    COMMAND "${CMAKE_COMMAND}" "-Dfolder=${folder}" "-Dname=${arg_NAME}" "-Dfunctions=${functions}"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/aotxla-slots.cmake"
    DEPENDS ${inputs} ${arg_DEPENDS}
    DEPFILE "${folder}/${arg_NAME}.d"
    COMMENT "Generating C for ${library}"
    VERBATIM)

  if(arg_SHARED)
    add_library(${library} SHARED "${folder}/${arg_NAME}.h" ${slots})
  else()
    add_library(${library} STATIC "${folder}/${arg_NAME}.h" ${slots})
  endif()
  if(arg_MEASURE_STACK)
    _aotxla_measure_stack(${library} "${aotxla}" "${folder}" "${arg_NAME}.h")
  endif()
  target_include_directories(${library} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_compile_features(${library} PRIVATE c_std_99)
  # Each unit has its own static functions, and the linker's optimiser would not find the file of constants.
  set_target_properties(${library} PROPERTIES UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF)
  if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${library} PRIVATE -fno-lto -fno-fast-math ${flags})
    target_link_libraries(${library} PRIVATE m)
  endif()
  target_compile_options(${library} PRIVATE ${arg_CFLAGS})
  if(arg_SHARED AND CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    # Whatever the project hides by default: the sources mark what is internal themselves.
    target_compile_options(${library} PRIVATE -fvisibility=default)
  endif()
  set_target_properties(${library} PROPERTIES AOTXLA_WEIGHTS "${weights}")
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Generic")
    set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  if(arg_NO_THREADS OR CMAKE_SYSTEM_NAME MATCHES "^(Generic|WASI)$")
    target_compile_definitions(${library} PRIVATE AOTXLA_NO_THREADS)
  else()
    find_package(Threads REQUIRED)
    target_link_libraries(${library} PRIVATE Threads::Threads)
  endif()
  if(arg_MPI)
    find_package(MPI REQUIRED COMPONENTS C)
    target_link_libraries(${library} PRIVATE MPI::MPI_C)
  endif()
  if(arg_SELF_TEST)
    _aotxla_add_self_test(${library} "${self_test}")
  endif()
endfunction()

cmake_minimum_required(VERSION 3.20)
project(training_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()
find_package(MPI REQUIRED COMPONENTS C)

# A library is for one number of ranks, so a script of three lines asks regression.py for that model.
set(RANKS 4 CACHE STRING "The number of ranks")
file(CONFIGURE OUTPUT sharded.py CONTENT [[
import runpy
script = runpy.run_path(r"@CMAKE_CURRENT_SOURCE_DIR@/regression.py")
model = script["model"](@RANKS@)
]] @ONLY)
aotxla_add_library(regression SOURCE "${CMAKE_CURRENT_BINARY_DIR}/sharded.py:model" MPI)

add_executable(train main.c)
target_compile_features(train PRIVATE c_std_11)
target_link_libraries(train PRIVATE regression MPI::MPI_C m)
add_custom_target(run COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${RANKS} $<TARGET_FILE:train> VERBATIM)

cmake_minimum_required(VERSION 3.20)
project(stencil_example LANGUAGES C)

if(NOT COMMAND aotxla_add_library)
  find_package(aotxla CONFIG REQUIRED) # cmake -Daotxla_DIR=$(aotxla --cmake-dir)
endif()
find_package(MPI REQUIRED COMPONENTS C)

# A library is for one number of ranks, so a script of three lines asks poisson.py for that model.
set(RANKS 4 CACHE STRING "The number of ranks")
file(CONFIGURE OUTPUT sharded.py CONTENT [[
import runpy
script = runpy.run_path(r"@CMAKE_CURRENT_SOURCE_DIR@/poisson.py")
model = script["model"](@RANKS@)
]] @ONLY)
aotxla_add_library(poisson SOURCE "${CMAKE_CURRENT_BINARY_DIR}/sharded.py:model" MPI)

add_executable(solve main.c)
target_compile_features(solve PRIVATE c_std_11)
target_link_libraries(solve PRIVATE poisson MPI::MPI_C m)
add_custom_target(run COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${RANKS} $<TARGET_FILE:solve> VERBATIM)

cmake_minimum_required(VERSION 3.21)
project(jaxmg LANGUAGES CXX)

option(JAXMG_WERROR "Treat compiler warnings as errors" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# XLA's FFI is header-only and ships in jaxlib.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import jaxlib.version as v, os; print(os.path.dirname(v.__file__), v.__version__, sep=';', end='')"
  OUTPUT_VARIABLE jaxlib COMMAND_ERROR_IS_FATAL ANY)
list(GET jaxlib 0 jaxlib_dir)
list(GET jaxlib 1 jaxlib_version)

# The extension carries the text of our CUDA kernels, which NVRTC builds on the user's machine.
file(GLOB device_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/csrc" csrc/cuda/device/*)
foreach(name IN LISTS device_sources ITEMS core/matrix.h kernels/secular_search.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "csrc/${name}")
  file(READ "csrc/${name}" text)
  string(APPEND embedded "{\"${name}\", R\"source(${text})source\"},\n")
endforeach()
file(CONFIGURE OUTPUT device_sources.inc CONTENT "@embedded@" @ONLY)

add_library(common INTERFACE)
target_compile_features(common INTERFACE cxx_std_20)
target_include_directories(common INTERFACE csrc "${PROJECT_BINARY_DIR}")
target_include_directories(common SYSTEM INTERFACE "${jaxlib_dir}/include")
target_compile_definitions(common INTERFACE JAXMG_JAXLIB_VERSION="${jaxlib_version}")
target_compile_options(common INTERFACE -Wall -Wextra -fopenmp-simd -ffp-contract=fast
                                        $<$<BOOL:${JAXMG_WERROR}>:-Werror>)
target_link_libraries(common INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# Parsing XLA's and pybind11's headers is most of a file's time, so each target is one unit.
# CMake keeps apart the files that have options of their own.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

file(GLOB sources CONFIGURE_DEPENDS csrc/*.cc csrc/cpu/*.cc csrc/cuda/*.cc)
pybind11_add_module(_native NO_EXTRAS ${sources})
target_link_libraries(_native PRIVATE common mg)
# Only the CPU kernels compute. The rest binds and queues, and builds a third faster at -O1.
set(optimises $<CONFIG:Release>)
target_compile_options(common INTERFACE $<${optimises}:-O1>)
# Nothing reads errno or traps, and allowing for them keeps square roots and choices scalar.
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*_handlers.cc)
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS
                            "$<${optimises}:-O3>;-fno-math-errno;-fno-trapping-math")
# The chains rely on rounding as written, so they fuse a product with a sum only where they say so.
set_property(SOURCE csrc/cpu/chain_handlers.cc APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

file(GLOB mg_sources CONFIGURE_DEPENDS csrc/mg/*.cc)
add_library(mg OBJECT ${mg_sources})
set_target_properties(mg PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_link_libraries(mg PRIVATE common pybind11::module)
# Sizes pass 2^31 in the cuSolverMg backend, so none may narrow unseen.
target_compile_options(mg PRIVATE -Wconversion -Wno-sign-conversion)

install(TARGETS _native LIBRARY DESTINATION jaxmg)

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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cc)
pybind11_add_module(_native NO_EXTRAS ${sources})
target_compile_features(_native PRIVATE cxx_std_20)
target_include_directories(_native PRIVATE csrc)
target_include_directories(_native SYSTEM PRIVATE "${jaxlib_dir}/include")
target_compile_definitions(_native PRIVATE JAXMG_JAXLIB_VERSION="${jaxlib_version}")
target_compile_options(_native PRIVATE -Wall -Wextra -fopenmp-simd -ffp-contract=fast
                                       $<$<BOOL:${JAXMG_WERROR}>:-Werror>)
# Nothing reads errno or traps, and allowing for them keeps square roots and choices scalar.
set_source_files_properties(csrc/host/handlers.cc PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math")
# Sizes pass 2^31 in the cuSolverMg backend, so none may narrow unseen.
file(GLOB mg_sources CONFIGURE_DEPENDS csrc/mg/*.cc)
set_source_files_properties(${mg_sources} PROPERTIES COMPILE_OPTIONS "-Wconversion;-Wno-sign-conversion")
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

install(TARGETS _native LIBRARY DESTINATION jaxmg)

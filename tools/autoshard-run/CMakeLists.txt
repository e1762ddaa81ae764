find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so autoshard-run and the runtime library will not be built")
  return()
endif()

# What code from autoshard-to-calls links with. Of the core, it takes only meshes and placements.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c)
add_library(autoshard_runtime OBJECT ${runtime_sources})
target_link_libraries(autoshard_runtime PUBLIC autoshard_core MPI::MPI_C)
add_library(autoshard-runtime SHARED)
target_link_libraries(autoshard-runtime PRIVATE autoshard_runtime)
target_link_options(autoshard-runtime PRIVATE LINKER:--as-needed)
set_target_properties(autoshard-runtime PROPERTIES VERSION ${PROJECT_VERSION}
                                                   SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS autoshard-runtime)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(autoshard-run ${sources})
foreach(name MLIRCAPIExecutionEngine MLIRExecutionEngine MLIRExecutionEngineUtils
             MLIRCAPITransformDialectTransforms)
  find_library(${name}_LIBRARY ${name} HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
  target_link_libraries(autoshard-run PRIVATE ${${name}_LIBRARY})
endforeach()
target_link_libraries(autoshard-run PRIVATE autoshard_driver autoshard_runtime)

# Lowered code calls this library to copy strided buffers and to round to bfloat16.
find_library(MLIR_RUNNER_UTILS_LIBRARY mlir_c_runner_utils HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
target_compile_definitions(autoshard-run PRIVATE
                           AUTOSHARD_RUNNER_UTILS="${MLIR_RUNNER_UTILS_LIBRARY}")
install(TARGETS autoshard-run)

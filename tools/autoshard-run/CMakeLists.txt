find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so autoshard-run will not be built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(autoshard-run ${sources})
foreach(name MLIRCAPIExecutionEngine MLIRExecutionEngine MLIRExecutionEngineUtils
             MLIRCAPITransformDialectTransforms)
  find_library(${name}_LIBRARY ${name} HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
  target_link_libraries(autoshard-run PRIVATE ${${name}_LIBRARY})
endforeach()
target_link_libraries(autoshard-run PRIVATE autoshard_driver MPI::MPI_C)

# Lowered code calls this library to copy strided buffers and to round to bfloat16.
find_library(MLIR_RUNNER_UTILS_LIBRARY mlir_c_runner_utils HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
target_compile_definitions(autoshard-run PRIVATE
                           AUTOSHARD_RUNNER_UTILS="${MLIR_RUNNER_UTILS_LIBRARY}")
install(TARGETS autoshard-run)

# Defines autoshard_mlir: the headers and libraries of the MLIR C API.

find_path(MLIR_C_INCLUDE_DIR mlir-c/IR.h HINTS ${AUTOSHARD_LLVM_ROOT}/include REQUIRED)
add_library(autoshard_mlir INTERFACE)
target_include_directories(autoshard_mlir SYSTEM INTERFACE ${MLIR_C_INCLUDE_DIR})
foreach(name MLIRCAPIRegisterEverything MLIRCAPIIRDL MLIRCAPILinalg MLIRCAPIIR MLIR LLVM)
  find_library(${name}_LIBRARY ${name} HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
  target_link_libraries(autoshard_mlir INTERFACE ${${name}_LIBRARY})
endforeach()
target_link_libraries(autoshard_mlir INTERFACE stdc++)

# Defines autoshard_mlir: the headers and libraries of the MLIR C API. Its files are also listed in
# AUTOSHARD_MLIR_LIBRARIES, for users of the installed library.

find_path(MLIR_C_INCLUDE_DIR mlir-c/IR.h HINTS ${AUTOSHARD_LLVM_ROOT}/include REQUIRED)
add_library(autoshard_mlir INTERFACE)
target_include_directories(autoshard_mlir SYSTEM INTERFACE ${MLIR_C_INCLUDE_DIR})

add_library(autoshard_registry OBJECT tools/common/standalone/registry.c)
target_include_directories(autoshard_registry SYSTEM PRIVATE ${MLIR_C_INCLUDE_DIR})

if(AUTOSHARD_STANDALONE)
  # The linker takes from the archives only what registry.c and the compiler reach.
  file(GLOB archives ${AUTOSHARD_LLVM_ROOT}/lib/libMLIR*.a ${AUTOSHARD_LLVM_ROOT}/lib/libLLVM*.a)
  list(FILTER archives EXCLUDE REGEX "RegisterEverything|Test")
  target_link_libraries(autoshard_mlir INTERFACE $<TARGET_OBJECTS:autoshard_registry>
                        -Wl,--start-group ${archives} -Wl,--end-group stdc++)
  target_link_options(autoshard_mlir INTERFACE LINKER:--gc-sections LINKER:--as-needed)
  return()
endif()

foreach(name MLIRCAPIRegisterEverything MLIRCAPITransforms MLIRCAPIFunc MLIRCAPILinalg MLIRCAPIIRDL
             MLIRCAPIIR MLIR LLVM)
  find_library(${name}_LIBRARY ${name} HINTS ${AUTOSHARD_LLVM_ROOT}/lib REQUIRED)
  list(APPEND AUTOSHARD_MLIR_LIBRARIES ${${name}_LIBRARY})
endforeach()
target_link_libraries(autoshard_mlir INTERFACE ${AUTOSHARD_MLIR_LIBRARIES} stdc++)

# The shared library and the mlir-opt plugin. They hold the same code, and export different names.

enable_language(CXX)
add_library(autoshard_api OBJECT session.c registered.c plugin.cpp)
target_link_libraries(autoshard_api PUBLIC autoshard_compiler)
set_target_properties(autoshard_api PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
# Without RTTI, it links whether or not LLVM has it.
set_source_files_properties(plugin.cpp PROPERTIES COMPILE_OPTIONS "-fno-rtti;-fno-sanitize=all;-O1")

function(autoshard_export target pattern)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${pattern}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  target_link_libraries(${target} PRIVATE autoshard_api)
endfunction()

add_library(autoshard SHARED)
autoshard_export(autoshard "autoshard_*")
set_target_properties(autoshard PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR})
# A caller makes its context and its pass manager with the same MLIR.
target_include_directories(autoshard INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(autoshard SYSTEM INTERFACE ${MLIR_C_INCLUDE_DIR})
target_link_libraries(autoshard INTERFACE ${AUTOSHARD_MLIR_LIBRARIES} stdc++ m)
add_library(autoshard::autoshard ALIAS autoshard)

add_library(autoshard-plugin MODULE)
autoshard_export(autoshard-plugin "mlirGet*PluginInfo")
set_target_properties(autoshard-plugin PROPERTIES EXPORT_NAME plugin)

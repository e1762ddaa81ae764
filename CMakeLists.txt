cmake_minimum_required(VERSION 3.20)
project(autoshard VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard the invariants that keep numbers right, so they stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

option(AUTOSHARD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(AUTOSHARD_WERROR "Treat compiler warnings as errors" OFF)
set(AUTOSHARD_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are installed")

add_compile_definitions(_GNU_SOURCE AUTOSHARD_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers)
if(AUTOSHARD_WERROR)
  add_compile_options(-Werror)
endif()
if(AUTOSHARD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(LibXml2 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(YAJL REQUIRED IMPORTED_TARGET yajl)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)
include(cmake/Embed.cmake)
include(cmake/Mlir.cmake)

# The core, which knows neither MLIR nor any op.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS lib/*.c)
add_library(autoshard_core STATIC ${core_sources})
target_include_directories(autoshard_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(autoshard_core PUBLIC PkgConfig::YAJL LibXml2::LibXml2 Threads::Threads m)
autoshard_embed(autoshard_core as_cluster_schema schemas/cluster-1.xsd)

# The dialect, the op vocabularies and the passes.
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS dialect/*.c passes/*.c)
add_library(autoshard_compiler STATIC ${compiler_sources})
target_link_libraries(autoshard_compiler PUBLIC autoshard_core autoshard_mlir PkgConfig::ZIP)
autoshard_embed(autoshard_compiler as_dialect_irdl dialect/autoshard.irdl.mlir)
foreach(part transport mesh kernels launch)
  autoshard_embed(autoshard_compiler as_runtime_${part} python/autoshard/runtime/${part}.py)
endforeach()

foreach(tool opt solve)
  file(GLOB tool_sources CONFIGURE_DEPENDS tools/autoshard-${tool}/*.c)
  if(tool_sources)
    add_executable(autoshard-${tool} ${tool_sources})
    target_link_libraries(autoshard-${tool} PRIVATE
                          $<IF:$<STREQUAL:${tool},opt>,autoshard_compiler,autoshard_core>)
  endif()
endforeach()

add_subdirectory(bench)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(test/unit)
  add_subdirectory(test/rules)
endif()

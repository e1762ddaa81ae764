cmake_minimum_required(VERSION 3.20)
project(autoshard VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "A compiler pass that shards a tensor program over a device mesh")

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
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

option(AUTOSHARD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(AUTOSHARD_FUZZ "Link the fuzz targets with libFuzzer; scripts/fuzz sets this" OFF)
option(AUTOSHARD_STANDALONE "Build only the tools of the wheel, which need no LLVM to run" OFF)
option(AUTOSHARD_WERROR "Treat compiler warnings as errors" OFF)
set(AUTOSHARD_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are installed")

add_compile_definitions(_GNU_SOURCE AUTOSHARD_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>)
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
include(GNUInstallDirs)
include(cmake/Embed.cmake)
include(cmake/Mlir.cmake)

# The core, which knows neither MLIR nor any op.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS lib/*.c)
add_library(autoshard_core STATIC ${core_sources})
target_include_directories(autoshard_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(autoshard_core PUBLIC PkgConfig::YAJL LibXml2::LibXml2 Threads::Threads m)
file(GLOB schemas CONFIGURE_DEPENDS schemas/*.xsd)
foreach(file ${schemas}) # cluster-2.xsd is as_cluster_schema
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "-[0-9]+$" "" name ${name})
  autoshard_embed(autoshard_core as_${name}_schema ${file})
endforeach()

# The dialect, the op vocabularies and the passes.
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS dialect/*.c passes/*.c)
list(FILTER compiler_sources EXCLUDE REGEX /pipeline/api/)
add_library(autoshard_compiler STATIC ${compiler_sources})
target_link_libraries(autoshard_compiler PUBLIC autoshard_core autoshard_mlir PkgConfig::ZIP)
autoshard_embed(autoshard_compiler as_dialect_irdl ${PROJECT_SOURCE_DIR}/dialect/autoshard/autoshard.irdl.mlir)
file(GLOB runtime_parts CONFIGURE_DEPENDS python/autoshard/_runtime/[a-z]*.py)
foreach(file ${runtime_parts}) # mesh.py is as_runtime_mesh
  get_filename_component(name ${file} NAME_WE)
  autoshard_embed(autoshard_compiler as_runtime_${name} ${file})
endforeach()
file(GLOB report_parts CONFIGURE_DEPENDS passes/emit/report/*.html passes/emit/report/*.css
     passes/emit/report/*.js)
foreach(file ${report_parts}) # page.css is as_report_page_css
  get_filename_component(name ${file} NAME)
  autoshard_embed(autoshard_compiler as_report_${name} ${file})
endforeach()

# What the tools that compile a model share.
file(GLOB driver_sources CONFIGURE_DEPENDS tools/common/*.c)
add_library(autoshard_driver STATIC ${driver_sources})
target_link_libraries(autoshard_driver PUBLIC autoshard_compiler)

file(GLOB opt_sources CONFIGURE_DEPENDS tools/autoshard-opt/*.c)
add_executable(autoshard-opt ${opt_sources})
target_link_libraries(autoshard-opt PRIVATE autoshard_driver)
add_executable(autoshard-solve tools/autoshard-solve/main.c)
target_link_libraries(autoshard-solve PRIVATE autoshard_core)

# Only the standalone tools link it, but every build compiles it.
add_library(autoshard_no_icu OBJECT tools/common/standalone/no_icu.c)
target_include_directories(autoshard_no_icu SYSTEM PRIVATE ${LIBXML2_INCLUDE_DIRS})

if(AUTOSHARD_STANDALONE)
  include(cmake/Standalone.cmake)
  return()
endif()

add_subdirectory(passes/pipeline/api)
add_subdirectory(tools/autoshard-run)
add_subdirectory(bench)
include(cmake/Install.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(test/unit)
  add_subdirectory(test/api)
  add_subdirectory(test/rules)
  add_subdirectory(test/fuzz)
endif()

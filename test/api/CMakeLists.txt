# The library as its users have it: through the public header, shared, and installed.

enable_language(CXX)
pkg_check_modules(CUNIT REQUIRED IMPORTED_TARGET cunit)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(source session_test.c threads_test.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE autoshard::autoshard PkgConfig::CUNIT Threads::Threads)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# A locale with a decimal comma. localedef complains of the categories that it lacks, but writes it.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/comma)
execute_process(COMMAND localedef --force -i comma.locale -f ./comma.charmap
                        ${CMAKE_CURRENT_BINARY_DIR}/comma
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_QUIET ERROR_QUIET)
set_tests_properties(session_test PROPERTIES ENVIRONMENT LOCPATH=${CMAKE_CURRENT_BINARY_DIR})

# The example is compiled here too, for the warnings and the linter.
add_library(example_object OBJECT ${PROJECT_SOURCE_DIR}/examples/c-api/shard.c)
target_link_libraries(example_object PRIVATE autoshard::autoshard)

add_test(NAME installed
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${PROJECT_BINARY_DIR}
                 $<IF:$<BOOL:${AUTOSHARD_SANITIZE}>,address$<COMMA>undefined,leak>
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(installed PROPERTIES ENVIRONMENT CC=${CMAKE_C_COMPILER})

if(NOT AUTOSHARD_SANITIZE) # the sanitizers add symbols and state of their own
  add_test(NAME symbols
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh $<TARGET_FILE:autoshard>
                   $<TARGET_FILE:autoshard_core> $<TARGET_FILE:autoshard_compiler>
                   $<TARGET_OBJECTS:autoshard_api>
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_EXPAND_LISTS)
endif()

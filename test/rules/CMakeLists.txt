add_executable(autoshard-rules list.c)
target_link_libraries(autoshard-rules PRIVATE autoshard_compiler)

# Installs the tools with the shared libraries that a plain Linux may lack, as the wheel has them.

if(SKBUILD)
  set(bin_dir ${SKBUILD_SCRIPTS_DIR})
  set(library_dir ${SKBUILD_DATA_DIR}/lib/autoshard)
else()
  set(bin_dir bin)
  set(library_dir lib/autoshard)
endif()

foreach(tool autoshard-opt autoshard-solve)
  set_target_properties(${tool} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/autoshard
                                           INSTALL_RPATH_USE_LINK_PATH OFF)
  # Unlike RUNPATH, the older RPATH also serves the libraries' own dependencies.
  target_link_options(${tool} PRIVATE LINKER:--disable-new-dtags)
endforeach()
install(TARGETS autoshard-opt autoshard-solve DESTINATION ${bin_dir})

# A wheel cannot hold links, so each library is copied under the name by which it is loaded.
install(CODE "set(library_dir \"${library_dir}\")")
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES
       EXECUTABLES "$<TARGET_FILE:autoshard-opt>" "$<TARGET_FILE:autoshard-solve>"
       RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
  cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" source)
    file(INSTALL DESTINATION "${library_dir}" TYPE FILE RENAME "${name}" FILES "${source}")
  endforeach()
]])

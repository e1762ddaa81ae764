# Runs at install time. Copies the shared libraries that `tools` load to `library_dir`, and the
# licences of those and of the static `archives` to `licence_dir`.

cmake_minimum_required(VERSION 3.20)
cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH licence_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")

# Debian keeps a package's licences in its `copyright`, but for the common ones that this cites.
function(install_licence library)
  # dpkg may know a file under /usr/lib by its older path under /lib.
  string(REGEX REPLACE "^/usr/" "/" older "${library}")
  execute_process(COMMAND dpkg-query --search "${library}" "${older}"
                  OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(NOT EXISTS "/usr/share/doc/${package}/copyright")
    message(WARNING "Found no licence for ${library}: add it before you pass this build on")
    return()
  endif()
  file(REAL_PATH "/usr/share/doc/${package}/copyright" copyright)
  file(INSTALL DESTINATION "${licence_dir}/${package}" TYPE FILE RENAME copyright FILES "${copyright}")
  file(READ "${copyright}" text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" cited "${text}")
  foreach(path ${cited})
    cmake_path(GET path FILENAME name)
    file(REAL_PATH "${path}" source)
    file(INSTALL DESTINATION "${licence_dir}/${package}" TYPE FILE RENAME "${name}" FILES "${source}")
  endforeach()
endfunction()

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${tools} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
# A wheel cannot hold links, so each library is copied under the name by which it is loaded.
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" source)
  file(INSTALL DESTINATION "${library_dir}" TYPE FILE RENAME "${name}" FILES "${source}")
  install_licence("${source}")
endforeach()
foreach(archive ${archives})
  install_licence("${archive}")
endforeach()

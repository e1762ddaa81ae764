# Installs the tools with the shared libraries that a plain Linux may lack, and with the licences of
# other people's code in them, as the wheel has them.

if(SKBUILD)
  set(bin_dir ${SKBUILD_SCRIPTS_DIR})
  set(library_dir ${SKBUILD_DATA_DIR}/lib/autoshard)
  set(licence_dir ${SKBUILD_METADATA_DIR}/licenses/bundled)
else()
  set(bin_dir bin)
  set(library_dir lib/autoshard)
  set(licence_dir share/doc/autoshard/bundled)
endif()

# One archive stands for each package that is linked statically.
set(linked_archives ${AUTOSHARD_LLVM_ROOT}/lib/libMLIRIR.a ${AUTOSHARD_LLVM_ROOT}/lib/libLLVMSupport.a)

# The shared libxml2 would bring ICU with it.
find_library(LIBXML2_ARCHIVE libxml2.a)
if(LIBXML2_ARCHIVE)
  pkg_check_modules(XML2 REQUIRED libxml-2.0)
  list(FILTER XML2_STATIC_LIBRARIES EXCLUDE REGEX "^(xml2|icu.*)$")
  set_target_properties(LibXml2::LibXml2 PROPERTIES
                        IMPORTED_LOCATION ${LIBXML2_ARCHIVE}
                        INTERFACE_LINK_LIBRARIES "$<TARGET_OBJECTS:autoshard_no_icu>;${XML2_STATIC_LIBRARIES}")
  list(APPEND linked_archives ${LIBXML2_ARCHIVE})
endif()

foreach(tool autoshard-opt autoshard-solve)
  set_target_properties(${tool} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/autoshard
                                           INSTALL_RPATH_USE_LINK_PATH OFF)
  # Unlike RUNPATH, the older RPATH also serves the libraries' own dependencies.
  target_link_options(${tool} PRIVATE LINKER:--disable-new-dtags)
  add_dependencies(${tool} autoshard_no_icu)
endforeach()
install(TARGETS autoshard-opt autoshard-solve DESTINATION ${bin_dir})

install(CODE "
  set(tools \"$<TARGET_FILE:autoshard-opt>\" \"$<TARGET_FILE:autoshard-solve>\")
  set(archives \"${linked_archives}\")
  set(library_dir \"${library_dir}\")
  set(licence_dir \"${licence_dir}\")")
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/Bundle.cmake)

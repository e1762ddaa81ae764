# What `cmake --install` gives, and the Debian package that `cpack` makes of it.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/autoshard)
install(TARGETS autoshard-opt autoshard-solve)
install(TARGETS autoshard autoshard-plugin EXPORT autoshard
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/autoshard TYPE INCLUDE)
install(DIRECTORY schemas DESTINATION ${CMAKE_INSTALL_DATADIR}/autoshard)
install(DIRECTORY docs/ TYPE DOC)

install(EXPORT autoshard NAMESPACE autoshard:: FILE autoshardConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(autoshardConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/autoshardConfigVersion.cmake DESTINATION ${package_dir})

# Its paths start from its own folder, so the prefix can be chosen when installing.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
get_filename_component(pc_mlir_libdir ${MLIR_LIBRARY} DIRECTORY)
list(TRANSFORM AUTOSHARD_MLIR_LIBRARIES REPLACE "^.*/lib([^./]+)[^/]*$" "-l\\1"
     OUTPUT_VARIABLE pc_mlir_libraries)
list(JOIN pc_mlir_libraries " " pc_mlir_libraries)
configure_file(cmake/autoshard.pc.in autoshard.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/autoshard.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The autoshard developers" CACHE STRING "Maintainer of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION "The compiler, its C library and its plugin for mlir-opt.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libmlir-22-dev, llvm-22-dev, mlir-22-tools, openmpi-bin")
include(CPack)

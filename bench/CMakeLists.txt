add_executable(hardware-probe hardware_probe.c)
target_link_libraries(hardware-probe PRIVATE autoshard_core)

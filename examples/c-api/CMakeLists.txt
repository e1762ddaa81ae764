# A project of its own, built against an installed autoshard:
#
#   cmake -S examples/c-api -B /tmp/shard -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/shard
#   /tmp/shard/shard examples/c-api/mlp.mlir mesh=x=4

cmake_minimum_required(VERSION 3.20)
project(shard LANGUAGES C)

find_package(autoshard 0.1 REQUIRED)
add_executable(shard shard.c)
target_link_libraries(shard PRIVATE autoshard::autoshard)

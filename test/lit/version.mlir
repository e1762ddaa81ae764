// RUN: autoshard-opt %s --mesh x=2 --autoshard-tag -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: sed 's/version = 1/version = 3/' %t.mlir | not autoshard-opt - 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LATER

// CHECK: module attributes {{.*}}autoshard.version = 1
// LATER: error: autoshard.version is not 1 or 2, the versions that this release reads
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  return %x : tensor<8xf32>
}

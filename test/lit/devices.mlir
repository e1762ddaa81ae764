// The mesh that is ranked first is the one used.
// RUN: autoshard-opt %s --devices 16 -o %t.mlir 2> %t.txt
// RUN: cat %t.txt %t.mlir | FileCheck %s
// CHECK:      note: meshes of 16 devices, by step time
// CHECK-NEXT: mesh step peak
// CHECK-NEXT: [[BEST:dp=[^ ]*]] {{.*}} chosen
// CHECK:      autoshard.mesh = "[[BEST]]"
// RUN: FileCheck %s --check-prefix=ALL < %t.txt
// ALL-DAG: dp=16 {{.*}} s {{.*}}iB
// ALL-DAG: dp=8,tp=2 {{.*}} s {{.*}}iB
// ALL-DAG: dp=4,tp=4 {{.*}} s {{.*}}iB
// ALL-DAG: dp=2,tp=8 {{.*}} s {{.*}}iB

// Pins and tags rule out the meshes that they do not suit.
// RUN: autoshard-opt %s --devices 4 --place 'w=R,S(1)' -o %t.mlir 2>&1 \
// RUN:   | FileCheck %s --check-prefix=PIN
// PIN: ,tp={{.*}} chosen
// PIN: dp=4 left out: cannot place 'w' as R,S(1)
// RUN: not autoshard-opt %s --devices 4 --tag 'replicate@ep=path:*' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TAG
// TAG: error: no mesh of 4 devices will do; on dp=4, bad tag
// TAG: hint: --devices names its axes dp; dp,tp; or dp,cp,tp

// RUN: not autoshard-opt %s --devices 4 --memory-limit 1MiB 2>&1 | FileCheck %s --check-prefix=FULL
// FULL: error: no mesh of 4 devices will do; on dp=4, no plan fits in 1.0 MiB

func.func @main(%w: tensor<8192x8192xf32> {autoshard.role = "parameter", autoshard.name = "w"},
                %x: tensor<4x8192xf32>) -> tensor<4x8192xf32> {
  %y = "aten.mm"(%x, %w) : (tensor<4x8192xf32>, tensor<8192x8192xf32>) -> tensor<4x8192xf32>
  return %y : tensor<4x8192xf32>
}

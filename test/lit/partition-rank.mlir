// RUN: autoshard-opt %s --mesh x=4 --place 'arg0=S(0)' --place 'out0=S(0)' --rank 2 \
// RUN:   | FileCheck %s -DROWS=1 --implicit-check-not=local_size
// RUN: autoshard-opt %s --mesh x=4 --place 'arg0=S(0)' --place 'out0=S(0)' --rank 3 \
// RUN:   | FileCheck %s -DROWS=0 --implicit-check-not=local_size

// Five rows over four ranks are 2, 2, 1 and 0.
// CHECK: "aten.relu"{{.*}}(tensor<[[ROWS]]x7xf32>) -> tensor<[[ROWS]]x7xf32>
func.func @one_rank_has_static_shapes(%x: tensor<5x7xf32>) -> tensor<5x7xf32> {
  %y = "aten.relu"(%x) : (tensor<5x7xf32>) -> tensor<5x7xf32>
  return %y : tensor<5x7xf32>
}

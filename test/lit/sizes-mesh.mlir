// RUN: autoshard-opt %s --mesh x=101 | FileCheck %s

// Rules see `n` as a prime from 101 up. The ranks must not seem to divide it, as they do not at all
// sizes: the rows of one rank are then not the same as its run of elements.
// CHECK: "autoshard.all_gather"(%arg0)
module attributes {autoshard.sizes = {n = 202}} {
  func.func @main(%x: tensor<?x4xf32, ["n"]> {autoshard.placement = "S(0)"})
      -> (tensor<?xf32, ["4*n"]> {autoshard.placement = "S(0)"}) {
    %y = "aten.view"(%x) {size = [{size = "4*n"}]}
        : (tensor<?x4xf32, ["n"]>) -> tensor<?xf32, ["4*n"]>
    return %y : tensor<?xf32, ["4*n"]>
  }
}

!batch = tensor<?x?x6xf32>
!any = tensor<?x?xf32>
!rows = tensor<?x4xf32>
module attributes {autoshard.given_sizes = ["arg0=2x5x6"]} {
  func.func @main(%x: !batch, %w: tensor<?x4xf32>, %b: !rows) -> (!batch, !rows, !rows) {
    %turned = "aten.transpose.int"(%x) {dim0 = 0, dim1 = 1} : (!batch) -> !batch
    %flat = "aten.view"(%turned) {size = [-1, 6]} : (!batch) -> !any
    %product = "aten.mm"(%flat, %w) : (!any, tensor<?x4xf32>) -> !any
    %y = "aten.add.Tensor"(%product, %b) : (!any, !rows) -> !rows
    %sums = "aten.sum.dim_IntList"(%x) {dim = [1], keepdim = true} : (!batch) -> !batch
    %rest = "aten.slice.Tensor"(%y) {dim = 0, start = 1, end = 9223372036854775807} : (!rows) -> !rows
    %twice = "aten.repeat"(%y) {repeats = [3, 1]} : (!rows) -> !rows
    return %sums, %rest, %twice : !batch, !rows, !rows
  }
}

!rows = tensor<?x4xf32, ["n - 1"]>
!line = tensor<?xf32, ["4*(n - 1)"]>
module attributes {autoshard.sizes = {n = 8}, autoshard.conditions = ["n <= 512"]} {
  func.func @main(%x: !rows) -> !line {
    %y = "aten.view"(%x) {size = [{size = "4*(n - 1)"}]} : (!rows) -> !line
    %z = math.exp %y : !line
    return %z : !line
  }
}

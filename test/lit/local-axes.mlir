// DEFINE: %{opt} = autoshard-opt %s --mesh dp=2,tp=2 --quiet --autoshard-propagate

// Left alone, the search splits the product on both axes.
// RUN: %{opt} | FileCheck %s --check-prefix=FREE
// FREE: "aten.mm"{{.*}}placement = "{{S|P}}({{[a-z0-9]+}}),{{S|P}}

// On a local axis it stays whole, though the weight is stored split there.
// RUN: %{opt} --local-axes dp --place 'arg1=S(0),S(1)' | FileCheck %s --check-prefix=LOCAL
// LOCAL: "aten.mm"{{.*}}placement = "R,{{S|P}}

// RUN: not %{opt} --local-axes data 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: 'data' is not a list of the mesh's axes

func.func @main(%x: tensor<4096x2048xf32>, %w: tensor<2048x8192xf32>) -> tensor<4096x8192xf32> {
  %y = "aten.mm"(%x, %w) : (tensor<4096x2048xf32>, tensor<2048x8192xf32>) -> tensor<4096x8192xf32>
  return %y : tensor<4096x8192xf32>
}

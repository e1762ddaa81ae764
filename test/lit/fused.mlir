// DEFINE: %{opt} = autoshard-opt %s --mesh x=1 --quiet
// RUN: %{opt} | FileCheck %s --check-prefix=EAGER
// RUN: %{opt} --fused | FileCheck %s --check-prefix=FUSED

// Planned IR and a saved plan both remember the option.
// RUN: %{opt} --fused --autoshard-propagate | autoshard-opt --autoshard-partition \
// RUN:   | FileCheck %s --check-prefix=FUSED
// RUN: %{opt} --fused --emit=plan -o %t.xml
// RUN: %{opt} --plan %t.xml | FileCheck %s --check-prefix=FUSED

// The activation moves 256 MiB at 70% of 3350 GB/s, after 5 us of dispatch. Fusion leaves a third
// of that. The product sustains 67% of the peak in place of 61%.
// EAGER: "aten.mm"{{.*}}autoshard.seconds = 9.62{{[0-9]*}}E-4
// FUSED: "aten.mm"{{.*}}autoshard.seconds = 8.80{{[0-9]*}}E-4
// EAGER: "aten.relu"{{.*}}autoshard.seconds = 1.19{{[0-9]*}}E-4
// FUSED: "aten.relu"{{.*}}autoshard.seconds = 3.98{{[0-9]*}}E-5
func.func @main(%x: tensor<8192x4096xbf16>, %w: tensor<4096x8192xbf16>) -> tensor<8192x8192xbf16> {
  %y = "aten.mm"(%x, %w) : (tensor<8192x4096xbf16>, tensor<4096x8192xbf16>) -> tensor<8192x8192xbf16>
  %z = "aten.relu"(%y) : (tensor<8192x8192xbf16>) -> tensor<8192x8192xbf16>
  return %z : tensor<8192x8192xbf16>
}

// DEFINE: %{opt} = autoshard-opt %s --mesh x=4 --quiet --emit=json

// Replicating costs least, and needs 4 MiB. With the reserve, the same limit makes the search shard.
// RUN: %{opt} --memory-limit 4MiB | FileCheck %s --check-prefix=FULL
// RUN: %{opt} --memory-limit 4MiB --keep-reserve | FileCheck %s --check-prefix=SPLIT
// FULL: "peak_bytes": 4194304
// SPLIT: "limit_bytes": 4194304
// SPLIT: "peak_bytes": 3145728

// The reserve is given up before the plan is.
// RUN: %{opt} --keep-reserve --place 'arg*=S(0)' --place 'out0=S(0)' --memory-limit 1MiB | FileCheck %s --check-prefix=TIGHT
// TIGHT: "peak_bytes": 1048576

// A whole input counts beside its shard, and only warns if it alone passes the limit.
// RUN: %{opt} --place 'arg*=S(0)' --place 'out0=S(0)' --whole-input arg0 --memory-limit 1MiB 2>&1 | FileCheck %s --check-prefix=HELD
// HELD-DAG: warning: the plan is over the memory limit once the whole batch on each rank is counted
// HELD-DAG: "peak_bytes": 3145728

// RUN: not %{opt} --whole-input y 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: --whole-input 'y' matches no input

func.func @main(%x: tensor<1024x512xf32>) -> (tensor<1024x512xf32> {autoshard.placement = "R"}) {
  %y = "aten.neg"(%x) : (tensor<1024x512xf32>) -> tensor<1024x512xf32>
  return %y : tensor<1024x512xf32>
}

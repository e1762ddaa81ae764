// DEFINE: %{opt} = autoshard-opt %s --mesh dp=4 --tag 'fully_shard=path:blocks.*' \
// DEFINE:   --place 'blocks.*=S(0)' --place 'x=S(0)'
// DEFINE: %{unscheduled} = %{opt} --autoshard-tag --autoshard-propagate --autoshard-partition

// A block is gathered in one launch, behind the block before it. Its gradients leave in one
// reduce-scatter, behind the block after it.
// RUN: %{opt} -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// CHECK:      %[[UP:.+]] = "autoshard.all_gather"(%arg0) {autoshard.bucket = 0 :
// CHECK-NEXT: %[[DOWN:.+]] = "autoshard.all_gather"(%arg1) {autoshard.bucket = 0 :
// CHECK-NEXT: %[[READY:.+]] = "autoshard.wait"(%[[UP]])
// CHECK-NEXT: "autoshard.wait"(%[[DOWN]])
// CHECK-NEXT: %[[NEXT:.+]] = "autoshard.all_gather"(%arg2) {autoshard.bucket = 1 :
// CHECK-NEXT: "autoshard.all_gather"(%arg3) {autoshard.bucket = 1 :
// CHECK-NEXT: "aten.mm"(%arg4, %[[READY]])
// CHECK-NEXT: "aten.mm"
// CHECK-NEXT: "autoshard.wait"(%[[NEXT]])
// CHECK:      %[[SUM:.+]] = "autoshard.reduce_scatter"({{.*}}bucket = 4 :
// CHECK-NEXT: "autoshard.reduce_scatter"({{.*}}bucket = 4 :
// CHECK:      "aten.mm"
// CHECK:      "autoshard.wait"(%[[SUM]])

// Two blocks make two gathers a pass. Only the first gather and the last reduction are exposed,
// and the other four take a fifth of their traffic's time from compute.
// RUN: %{opt} --emit=json | FileCheck %s --check-prefix=LAUNCHES
// LAUNCHES:         "collectives": [
// LAUNCHES-COUNT-3: "all_gather", "axis": "dp", "bytes": 1048576, "seconds": 3.074{{.*}}"tensors": 2
// LAUNCHES-NEXT:    "all_gather", "axis": "dp", "bytes": 524288,
// LAUNCHES-COUNT-2: "reduce_scatter", "axis": "dp", "bytes": 1048576, "seconds": 3.074
// LAUNCHES-NEXT:    ]
// LAUNCHES:         "exposed_seconds": 8.304{{.*}}e-05
// LAUNCHES-NEXT:    "optimizer_seconds"
// LAUNCHES-NEXT:    "step_seconds": 0.00079
// RUN: %{unscheduled} --emit=json | FileCheck %s --check-prefix=BLOCKING
// BLOCKING: "step_seconds": 0.00102
// BLOCKING: "peak_bytes": 60948496

// The output parses again, a second run leaves it alone, and the pass gives the same by itself.
// RUN: autoshard-opt %t.mlir --autoshard-schedule | diff %t.mlir -
// RUN: %{unscheduled} | autoshard-opt - --autoshard-schedule | diff %t.mlir -

// At the peak of the blocking program there is no room to prefetch, nor to gather a block at once.
// RUN: %{unscheduled} | autoshard-opt - --autoshard-schedule --memory-limit 60948496 --emit=json \
// RUN:   2>&1 | FileCheck %s --check-prefix=TIGHT
// TIGHT-DAG: warning: the memory limit leaves no room to gather the unit 'blocks.1' in one
// TIGHT-DAG: "peak_bytes": 60948496

// A scheduled program is not reordered to fit.
// RUN: not autoshard-opt %t.mlir --autoshard-schedule --memory-limit 60948496 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NO-FIT
// NO-FIT: error: no plan fits in 58.1 MiB a rank: the given plan has a peak of 59.5 MiB

// Each value is freed after its last use.
// RUN: %{opt} --emit=python | FileCheck %s --check-prefix=PYTHON
// PYTHON:      [[PENDING:pending_.*]] = mesh.all_gather(MEMBERS_0, mesh.pack_own_part(MEMBERS_0, blocks_0_up, blocks_0_down), in_place=True)
// PYTHON-NEXT: [blocks_0_up_gathered, blocks_0_down_gathered] = mesh.unpack_parts(MEMBERS_0, [[PENDING]].wait())
// PYTHON:      inputs = [x, blocks_0_up_gathered, blocks_0_down_gathered]
// PYTHON-NEXT: del blocks_0_up_gathered, blocks_0_down_gathered
// PYTHON-NEXT: [mm, mm_2] = block_forward_1(mesh, inputs)
// PYTHON:      def block_forward_1(mesh, inputs):
// PYTHON-NEXT: [x, up_gathered, down_gathered] = take(inputs)
// PYTHON-NEXT: mm = aten.mm.default(x, up_gathered)
// PYTHON-NEXT: del up_gathered{{$}}
func.func @main(
    %u0: tensor<256x512xf32> {autoshard.role = "parameter", autoshard.name = "blocks.0.up"},
    %d0: tensor<512x256xf32> {autoshard.role = "parameter", autoshard.name = "blocks.0.down"},
    %u1: tensor<256x512xf32> {autoshard.role = "parameter", autoshard.name = "blocks.1.up"},
    %d1: tensor<512x256xf32> {autoshard.role = "parameter", autoshard.name = "blocks.1.down"},
    %x: tensor<32768x256xf32> {autoshard.name = "x"})
    -> (tensor<256x512xf32> {autoshard.role = "gradient", autoshard.of = 0},
        tensor<512x256xf32> {autoshard.role = "gradient", autoshard.of = 1},
        tensor<256x512xf32> {autoshard.role = "gradient", autoshard.of = 2},
        tensor<512x256xf32> {autoshard.role = "gradient", autoshard.of = 3}) {
  %h0 = "aten.mm"(%x, %u0) : (tensor<32768x256xf32>, tensor<256x512xf32>) -> tensor<32768x512xf32>
  %y0 = "aten.mm"(%h0, %d0) : (tensor<32768x512xf32>, tensor<512x256xf32>) -> tensor<32768x256xf32>
  %h1 = "aten.mm"(%y0, %u1) : (tensor<32768x256xf32>, tensor<256x512xf32>) -> tensor<32768x512xf32>
  %y1 = "aten.mm"(%h1, %d1) : (tensor<32768x512xf32>, tensor<512x256xf32>) -> tensor<32768x256xf32>
  %h1t = "aten.t"(%h1) {autoshard.backward} : (tensor<32768x512xf32>) -> tensor<512x32768xf32>
  %gd1 = "aten.mm"(%h1t, %y1) {autoshard.backward}
      : (tensor<512x32768xf32>, tensor<32768x256xf32>) -> tensor<512x256xf32>
  %d1t = "aten.t"(%d1) {autoshard.backward} : (tensor<512x256xf32>) -> tensor<256x512xf32>
  %gh1 = "aten.mm"(%y1, %d1t) {autoshard.backward}
      : (tensor<32768x256xf32>, tensor<256x512xf32>) -> tensor<32768x512xf32>
  %y0t = "aten.t"(%y0) {autoshard.backward} : (tensor<32768x256xf32>) -> tensor<256x32768xf32>
  %gu1 = "aten.mm"(%y0t, %gh1) {autoshard.backward}
      : (tensor<256x32768xf32>, tensor<32768x512xf32>) -> tensor<256x512xf32>
  %u1t = "aten.t"(%u1) {autoshard.backward} : (tensor<256x512xf32>) -> tensor<512x256xf32>
  %gy0 = "aten.mm"(%gh1, %u1t) {autoshard.backward}
      : (tensor<32768x512xf32>, tensor<512x256xf32>) -> tensor<32768x256xf32>
  %h0t = "aten.t"(%h0) {autoshard.backward} : (tensor<32768x512xf32>) -> tensor<512x32768xf32>
  %gd0 = "aten.mm"(%h0t, %gy0) {autoshard.backward}
      : (tensor<512x32768xf32>, tensor<32768x256xf32>) -> tensor<512x256xf32>
  %d0t = "aten.t"(%d0) {autoshard.backward} : (tensor<512x256xf32>) -> tensor<256x512xf32>
  %gh0 = "aten.mm"(%gy0, %d0t) {autoshard.backward}
      : (tensor<32768x256xf32>, tensor<256x512xf32>) -> tensor<32768x512xf32>
  %xt = "aten.t"(%x) {autoshard.backward} : (tensor<32768x256xf32>) -> tensor<256x32768xf32>
  %gu0 = "aten.mm"(%xt, %gh0) {autoshard.backward}
      : (tensor<256x32768xf32>, tensor<32768x512xf32>) -> tensor<256x512xf32>
  return %gu0, %gd0, %gu1, %gd1
      : tensor<256x512xf32>, tensor<512x256xf32>, tensor<256x512xf32>, tensor<512x256xf32>
}

// The input is a cluster file in any of the three formats. A cluster must print and parse back, and
// give every kernel and collective a finite, positive price.

#include "lib/cost/rates.h"
#include "test/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

static bool is_price(double seconds) {
  return isfinite(seconds) && seconds > 0;
}

static void check_prices(Fuzz *fuzz, const AsCluster *cluster) {
  for (AsDtype dtype = 0; dtype < AS_DTYPE_COUNT; dtype++) {
    FUZZ_CHECK(is_price(as_cost_compute(cluster, AS_KERNEL_CONVOLUTION, dtype, 1, 0)));
    FUZZ_CHECK(
        is_price(as_cost_compute(cluster, AS_KERNEL_ATTENTION, dtype, 1e40, AS_MAX_GRAPH_BYTES)));
  }
  AsMesh mesh;
  FUZZ_CHECK(as_mesh_parse(&mesh, "dp=3,tp=4", NULL, &fuzz->diag));
  if (!fuzz_accepted(fuzz, as_cluster_check_mesh(cluster, &mesh, &fuzz->diag)))
    return;
  for (AsAxes axes = 1; axes <= as_mesh_all_axes(&mesh); axes++)
    for (AsHopKind kind = 0; kind < AS_COLLECTIVE_COUNT; kind++) {
      AsCollectiveRate rate = as_cost_collective(cluster, &mesh, axes, kind);
      FUZZ_CHECK(is_price(rate.seconds_per_byte));
      FUZZ_CHECK(rate.latency_seconds == 0 || is_price(rate.latency_seconds));
    }
}

void fuzz_run(Fuzz *fuzz) {
  AsCluster cluster, again;
  if (!fuzz_accepted(fuzz, as_cluster_parse(&cluster, fuzz->data, fuzz->bytes, "c", &fuzz->diag)))
    return;
  FUZZ_CHECK(cluster.memory_bytes > 0);
  const char *text = as_cluster_format(&cluster, &fuzz->arena);
  FUZZ_CHECK(as_cluster_parse(&again, text, strlen(text), "c", &fuzz->diag));
  FUZZ_CHECK(strcmp(text, as_cluster_format(&again, &fuzz->arena)) == 0);
  check_prices(fuzz, &cluster);
}

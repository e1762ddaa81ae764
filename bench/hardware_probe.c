// Answers questions about the hardware model, one line of output for each, so that benchmarks and
// tests in Python measure the real code without building a graph.

#include "lib/cost/optimizer.h"
#include "lib/cost/rates.h"
#include "lib/support/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: hardware-probe cluster CLUSTER                      the cluster in our own format\n"
    "       hardware-probe collectives CLUSTER MESH AXES SIZE   seconds of each kind\n"
    "       hardware-probe optimizer NAMES DTYPE SIZE...        bytes of state\n";

static bool print_cluster(const char *name, AsDiag *diag) {
  AsCluster cluster;
  if (!as_cluster_load(&cluster, name, diag))
    return false;
  puts(as_cluster_format(&cluster, &diag->arena));
  return true;
}

static bool print_collectives(const char *name, const char *mesh_text, const char *axes_text,
                              const char *size, AsDiag *diag) {
  AsCluster cluster;
  AsMesh mesh;
  AsAxes axes;
  if (!as_cluster_load(&cluster, name, diag) || !as_mesh_parse(&mesh, mesh_text, NULL, diag) ||
      !as_cluster_check_mesh(&cluster, &mesh, diag))
    return false;
  if (!as_axes_parse(&mesh, axes_text, &axes))
    return as_diag_error(diag, NULL, "'%s' are not axes of the mesh", axes_text);
  int64_t bytes;
  if (!as_bytes_parse(size, &bytes))
    return as_diag_error(diag, NULL, "'%s' is not a size", size);
  for (int kind = 0; kind < AS_COLLECTIVE_COUNT; kind++) {
    AsCollectiveRate rate = as_cost_collective(&cluster, &mesh, axes, (AsHopKind)kind);
    printf("%s %.17g\n", as_hops[kind].name, as_rate_seconds(rate, bytes));
  }
  return true;
}

static bool print_state(const char *names, const char *dtype_name, int rank, char **size_texts,
                        AsDiag *diag) {
  int dtype = 0;
  while (dtype < AS_DTYPE_COUNT && strcmp(as_dtypes[dtype].name, dtype_name) != 0)
    dtype++;
  if (dtype == AS_DTYPE_COUNT)
    return as_diag_error(diag, NULL, "unknown element type '%s'", dtype_name);
  int64_t *sizes = AS_NEW(&diag->arena, int64_t, rank);
  for (int d = 0; d < rank; d++) {
    char *end;
    sizes[d] = strtoll(size_texts[d], &end, 10);
    if (*end || sizes[d] < 0)
      return as_diag_error(diag, NULL, "'%s' is not a size", size_texts[d]);
  }
  AsOptimizers optimizers;
  if (!as_optimizers_parse(&optimizers, names, NULL, diag))
    return false;
  printf("%" PRId64 "\n", as_optimizers_state_bytes(&optimizers, (AsDtype)dtype, rank, sizes));
  return true;
}

int main(int argc, char **argv) {
  AsDiag diag = {0};
  bool ok;
  if (argc == 3 && strcmp(argv[1], "cluster") == 0) {
    ok = print_cluster(argv[2], &diag);
  } else if (argc == 6 && strcmp(argv[1], "collectives") == 0) {
    ok = print_collectives(argv[2], argv[3], argv[4], argv[5], &diag);
  } else if (argc >= 4 && strcmp(argv[1], "optimizer") == 0) {
    ok = print_state(argv[2], argv[3], argc - 4, argv + 4, &diag);
  } else {
    fputs(usage, stderr);
    return AS_BAD_USAGE;
  }
  as_diag_flush(&diag, "hardware-probe", stderr);
  as_diag_release(&diag);
  return ok ? AS_OK : AS_BAD_INPUT;
}

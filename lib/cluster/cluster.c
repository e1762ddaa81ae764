// Turns the name of a preset or a file into a cluster. A file's root element tells its format.

#include "lib/cluster/cluster.h"

#include "lib/cluster/native.h"
#include "lib/cluster/topology.h"

#include <errno.h>
#include <string.h>

static bool read_document(AsCluster *cluster, AsXml *xml, const AsPreset *preset) {
  if (as_xml_is(xml->root, "cluster"))
    return as_native_read(cluster, xml, preset);
  AsTopology topology = {0};
  if (as_xml_is(xml->root, "system"))
    return as_topology_read_nccl(&topology, xml) &&
           as_topology_resolve(&topology, xml, preset, cluster);
  if (as_xml_is(xml->root, "topology"))
    return as_topology_read_hwloc(&topology, xml) &&
           as_topology_resolve(&topology, xml, preset, cluster);
  as_diag_report(xml->diag, AS_ERROR, as_xml_place(xml, xml->root),
                 "<%.80s> does not describe a cluster", (const char *)xml->root->name);
  as_diag_hint(xml->diag, "the root must be <cluster>, NCCL's <system> or hwloc's <topology>");
  return false;
}

static bool parse_text(AsCluster *cluster, const char *text, size_t bytes, const char *place,
                       const AsPreset *preset, AsDiag *diag) {
  if (bytes > AS_MAX_CLUSTER_FILE_BYTES)
    return as_diag_error(diag, place, "a cluster description cannot be larger than %d MiB",
                         AS_MAX_CLUSTER_FILE_BYTES >> 20);
  AsXml xml;
  AsCluster parsed;
  bool ok = as_xml_parse(&xml, text, bytes, place, diag) && read_document(&parsed, &xml, preset);
  if (ok)
    *cluster = parsed;
  as_xml_release(&xml);
  return ok;
}

bool as_cluster_parse(AsCluster *cluster, const char *xml, size_t bytes, const char *place,
                      AsDiag *diag) {
  return parse_text(cluster, xml, bytes, place, NULL, diag);
}

static bool load_file(AsCluster *cluster, const char *path, const AsPreset *preset, AsArena *arena,
                      AsDiag *diag) {
  FILE *file = fopen(path, "rb");
  if (!file) {
    as_diag_report(diag, AS_ERROR, NULL, "cluster '%s' is neither a preset nor a readable file: %s",
                   path, strerror(errno));
    as_presets_hint(diag);
    return false;
  }
  // One byte past the limit is enough to refuse a file, even an endless one.
  size_t room = AS_MAX_CLUSTER_FILE_BYTES + 1;
  char *text = AS_NEW(arena, char, room);
  size_t bytes = fread(text, 1, room, file);
  int error = ferror(file) ? errno : 0;
  fclose(file);
  if (error)
    return as_diag_error(diag, path, "cannot read the cluster: %s", strerror(error));
  return parse_text(cluster, text, bytes, path, preset, diag);
}

bool as_cluster_load(AsCluster *cluster, const char *preset_or_path, AsDiag *diag) {
  AsArena arena = {0};
  size_t length = strcspn(preset_or_path, ":");
  const AsPreset *preset = as_preset_find(as_arena_string(&arena, preset_or_path, length));
  bool ok = true;
  if (preset && !preset_or_path[length])
    *cluster = preset->cluster;
  else
    ok = load_file(cluster, preset_or_path + (preset ? length + 1 : 0), preset, &arena, diag);
  as_arena_release(&arena);
  return ok;
}

const char *as_cluster_file(const char *preset_or_path) {
  AsArena arena = {0};
  size_t length = strcspn(preset_or_path, ":");
  bool has_preset = as_preset_find(as_arena_string(&arena, preset_or_path, length)) != NULL;
  as_arena_release(&arena);
  return !has_preset ? preset_or_path : preset_or_path[length] ? preset_or_path + length + 1 : NULL;
}

bool as_cluster_check_mesh(const AsCluster *cluster, const AsMesh *mesh, AsDiag *diag) {
  int ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  int devices = cluster->node_count * cluster->devices_per_node;
  if (cluster->node_count == 0 || ranks <= devices)
    return true;
  as_diag_report(diag, AS_ERROR, NULL, "the mesh has %d ranks, but the cluster has only %d devices",
                 ranks, devices);
  as_diag_hint(diag, "use a smaller mesh, or leave 'count' out of <nodes> for as many as it needs");
  return false;
}

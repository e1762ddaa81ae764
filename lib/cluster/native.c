// Reads and writes our own cluster format. The schema checks structure and ranges, and one table of
// attributes drives both directions, so that they cannot disagree.

#include "lib/cluster/native.h"

#include "lib/support/units.h"

#include <inttypes.h>
#include <string.h>

enum { VERSION = 2 };

extern const char as_cluster_schema[];

typedef enum { NAME, SIZE, COUNT, NUMBER, FLAG } FieldType;

typedef struct {
  const char *element, *attribute;
  FieldType type;
  size_t offset;
  const char *meaning; // for the note on what was assumed; NULL for a detail of tuning
  double since;        // the version that added it, if not the first
} Field;

#define AT(member) offsetof(AsCluster, member)

// The rows of one element are adjacent.
static const Field fields[] = {
    {"device", "name", NAME, AT(device)},
    {"device", "efficiency", NUMBER, AT(compute_efficiency)},
    {"device", "fused-efficiency", NUMBER, AT(fused_efficiency), .since = 2},
    {"device", "launch-us", NUMBER, AT(launch_us)},
    {"device", "op-us", NUMBER, AT(op_us), .since = 2},
    {"device", "attention-speed", NUMBER, AT(attention_speed), .since = 2},
    {"device", "convolution-speed", NUMBER, AT(convolution_speed), .since = 2},
    {"device", "tf32-convolutions", FLAG, AT(convolves_in_tf32), .since = 2},
    {"device", "fused", FLAG, AT(is_fused), .since = 2},
    {"memory", "size", SIZE, AT(memory_bytes), "of memory"},
    {"memory", "gb-per-second", NUMBER, AT(memory_gb_per_second), "GB/s to memory"},
    {"memory", "efficiency", NUMBER, AT(memory_efficiency)},
    {"memory", "serial-share", NUMBER, AT(serial_share), .since = 2},
    {"memory", "update-speed", NUMBER, AT(update_speed), .since = 2},
    {"link", "gb-per-second", NUMBER, AT(link.gb_per_second), "GB/s between devices"},
    {"link", "efficiency", NUMBER, AT(link.efficiency)},
    {"link", "latency-us", NUMBER, AT(link.latency_us)},
    {"link", "step-us", NUMBER, AT(link.step_us), .since = 2},
    {"link", "compute-share", NUMBER, AT(link.compute_share), .since = 2},
    {"link", "direct", FLAG, AT(is_direct), .since = 2},
    {"link", "nodes", COUNT, AT(linked_nodes), .since = 2},
    {"link", "switch-reduces", FLAG, AT(switch_reduces)},
    {"pcie", "gb-per-second", NUMBER, AT(pcie_gb_per_second), "GB/s over PCIe"},
    {"network", "cards", COUNT, AT(cards_per_node), "network cards a node"},
    {"network", "gb-per-second", NUMBER, AT(card.gb_per_second), "GB/s a card"},
    {"network", "efficiency", NUMBER, AT(card.efficiency)},
    {"network", "latency-us", NUMBER, AT(card.latency_us)},
    {"network", "step-us", NUMBER, AT(card.step_us), .since = 2},
    {"network", "compute-share", NUMBER, AT(card.compute_share), .since = 2},
    {"nodes", "devices", COUNT, AT(devices_per_node), "devices a node"},
    {"nodes", "count", COUNT, AT(node_count)},
    {"nodes", "slowdown", NUMBER, AT(slowdown), .since = 2},
};

static const char *format_field(const AsCluster *cluster, const Field *field, AsArena *arena) {
  const void *value = (const char *)cluster + field->offset;
  switch (field->type) {
  case NAME:
    return value;
  case SIZE:
    return as_arena_format(arena, "%" PRId64, *(const int64_t *)value);
  case COUNT:
    return as_arena_format(arena, "%d", *(const int *)value);
  case NUMBER:
    return as_number_format(*(const double *)value, arena);
  case FLAG:
    break;
  }
  return *(const bool *)value ? "true" : "false";
}

static const char *format_flops(const AsCluster *cluster, AsArena *arena) {
  const char *text = "";
  for (int dtype = 0; dtype < AS_DTYPE_COUNT; dtype++)
    if (cluster->tflops[dtype] > 0)
      text =
          as_arena_format(arena, "%s<flops type='%s' tera-per-second='%s'/>", text,
                          as_dtypes[dtype].name, as_number_format(cluster->tflops[dtype], arena));
  return text;
}

// One line with single quotes, which needs no escapes in an IR string.
const char *as_cluster_format(const AsCluster *cluster, AsArena *arena) {
  AsArena scratch = {0};
  const char *body = "";
  for (int i = 0; i < AS_COUNT(fields);) {
    const char *element = fields[i].element;
    body = as_arena_format(&scratch, "%s<%s", body, element);
    for (; i < AS_COUNT(fields) && strcmp(fields[i].element, element) == 0; i++)
      if (fields[i].offset != AT(node_count) || cluster->node_count > 0)
        body = as_arena_format(&scratch, "%s %s='%s'", body, fields[i].attribute,
                               format_field(cluster, &fields[i], &scratch));
    body = strcmp(element, "device") == 0
               ? as_arena_format(&scratch, "%s>%s</device>", body, format_flops(cluster, &scratch))
               : as_arena_format(&scratch, "%s/>", body);
  }
  const char *text = as_arena_format(arena, "<cluster version='%d'>%s</cluster>", VERSION, body);
  as_arena_release(&scratch);
  return text;
}

// The schema has checked the range, but lets NaN through.
static bool read_number(AsXml *xml, const xmlNode *node, const char *attribute, double *value) {
  const char *text = as_xml_attribute(node, attribute);
  return as_number_parse(text, value) ||
         as_xml_error(xml, node, "%s='%.80s' is not a finite number", attribute, text);
}

static bool read_field(AsCluster *cluster, AsXml *xml, const xmlNode *node, const Field *field) {
  const char *text = as_xml_attribute(node, field->attribute);
  void *value = (char *)cluster + field->offset;
  double count;
  switch (field->type) {
  case NAME:
    strncpy(cluster->device, text, sizeof cluster->device - 1);
    break;
  case SIZE:
    return as_bytes_parse(text, value) ||
           as_xml_error(xml, node, "'%.80s' is not a size such as 80GB or 40GiB", text);
  case COUNT:
    if (!read_number(xml, node, field->attribute, &count))
      return false;
    *(int *)value = (int)count;
    break;
  case NUMBER:
    return read_number(xml, node, field->attribute, value);
  case FLAG:
    *(bool *)value = strstr(text, "true") || strchr(text, '1');
    break;
  }
  return true;
}

static bool read_rate(AsXml *xml, const xmlNode *node, double tflops[AS_DTYPE_COUNT]) {
  for (int dtype = 0; dtype < AS_DTYPE_COUNT; dtype++)
    if (as_xml_attribute_is(node, "type", as_dtypes[dtype].name))
      return read_number(xml, node, "tera-per-second", &tflops[dtype]);
  as_diag_report(xml->diag, AS_ERROR, as_xml_place(xml, node), "unknown element type '%s'",
                 as_xml_attribute(node, "type"));
  as_diag_hint(xml->diag, "types are spelled as in PyTorch: float32, bfloat16, float8_e4m3fn");
  return false;
}

// A list that gives float32 describes a whole device, and replaces the preset's. Others amend it.
static bool read_flops(AsCluster *cluster, AsXml *xml, bool *is_complete) {
  double tflops[AS_DTYPE_COUNT] = {0};
  xmlNode *device = as_xml_child(xml->root, "device");
  for (xmlNode *node = xmlFirstElementChild(device); node; node = xmlNextElementSibling(node))
    if (!read_rate(xml, node, tflops))
      return false;
  *is_complete = tflops[AS_F32] > 0;
  for (int dtype = 0; dtype < AS_DTYPE_COUNT; dtype++)
    if (*is_complete || tflops[dtype] > 0)
      cluster->tflops[dtype] = tflops[dtype];
  return true;
}

static void note_assumptions(const AsCluster *preset, AsXml *xml, double version, bool has_flops) {
  const char *list = has_flops ? "" : ", FLOP/s";
  bool lacks_tuning = false;
  for (const Field *field = fields; field < fields + AS_COUNT(fields); field++) {
    if (field->since > version ||
        as_xml_attribute(as_xml_child(xml->root, field->element), field->attribute))
      continue;
    lacks_tuning |= !field->meaning && (field->type == NUMBER || field->type == FLAG);
    if (field->meaning)
      list =
          as_arena_format(&xml->arena, "%s, %s %s", list,
                          field->type == SIZE ? as_bytes_format(preset->memory_bytes, &xml->arena)
                                              : format_field(preset, field, &xml->arena),
                          field->meaning);
  }
  if (lacks_tuning)
    list = as_arena_format(&xml->arena, "%s, efficiencies and latencies not given", list);
  if (*list)
    as_diag_note(xml->diag, xml->place, "assumed from the %s preset: %s", preset->device, list + 2);
}

// This comes before validation, which would only complain of what a later version has added.
static bool read_version(AsXml *xml, double *version) {
  const char *text = as_xml_attribute(xml->root, "version");
  if (!text || !as_number_parse(text, version) || *version <= VERSION)
    return true;
  as_diag_report(
      xml->diag, AS_ERROR, as_xml_place(xml, xml->root),
      "cluster format version %.20s is newer than this autoshard, which reads version %d", text,
      VERSION);
  as_diag_hint(xml->diag, "upgrade autoshard to use this file");
  return false;
}

// A device that is named but unknown gets the default's speeds, unless the file gives its own.
static void warn_of_guess(AsXml *xml, bool has_flops) {
  const xmlNode *device = as_xml_child(xml->root, "device");
  const xmlNode *memory = as_xml_child(xml->root, "memory");
  const char *name = as_xml_attribute(device, "name");
  if (!name || as_preset_find(name) || as_xml_attribute(xml->root, "preset") ||
      (has_flops && as_xml_attribute(memory, "size") && as_xml_attribute(memory, "gb-per-second")))
    return;
  as_diag_warning(xml->diag, as_xml_place(xml, device),
                  "no preset is named '%s', so it is taken to be %s in what the file leaves out",
                  name, as_preset_default()->cluster.device);
  as_diag_hint(xml->diag, "give <cluster> a preset, or give the float32 rate and the memory");
  as_presets_hint(xml->diag);
}

static const AsPreset *choose_preset(AsXml *xml) {
  const char *name = as_xml_attribute(xml->root, "preset");
  if (!name) {
    const char *device = as_xml_attribute(as_xml_child(xml->root, "device"), "name");
    const AsPreset *namesake = device ? as_preset_find(device) : NULL;
    return namesake ? namesake : as_preset_default();
  }
  const AsPreset *preset = as_preset_find(name);
  if (!preset) {
    as_diag_report(xml->diag, AS_ERROR, as_xml_place(xml, xml->root), "unknown preset '%s'", name);
    as_presets_hint(xml->diag);
  }
  return preset;
}

// Version 1 has no ring steps, so a latency that it gives is all of the delay.
static void keep_first_meaning(AsCluster *cluster, const AsXml *xml) {
  if (as_xml_attribute(as_xml_child(xml->root, "link"), "latency-us"))
    cluster->link.step_us = 0;
  if (as_xml_attribute(as_xml_child(xml->root, "network"), "latency-us"))
    cluster->card.step_us = 0;
}

bool as_native_read(AsCluster *cluster, AsXml *xml, const AsPreset *preset) {
  double version = VERSION;
  if (!read_version(xml, &version) || !as_xml_validate(xml, as_cluster_schema))
    return false;
  bool is_chosen = preset != NULL;
  preset = preset ? preset : choose_preset(xml);
  if (!preset)
    return false;
  *cluster = preset->cluster;
  for (const Field *field = fields; field < fields + AS_COUNT(fields); field++) {
    const xmlNode *node = as_xml_child(xml->root, field->element);
    if (as_xml_attribute(node, field->attribute) && !read_field(cluster, xml, node, field))
      return false;
  }
  const xmlNode *device = as_xml_child(xml->root, "device");
  if (as_xml_attribute(device, "efficiency") && !as_xml_attribute(device, "fused-efficiency"))
    cluster->fused_efficiency = cluster->compute_efficiency;
  if (version == 1)
    keep_first_meaning(cluster, xml);
  if (as_cluster_domain_size(cluster) > AS_MAX_NODE_DEVICES)
    return as_xml_error(xml, xml->root, "a link can join at most %d devices, not %d nodes of %d",
                        AS_MAX_NODE_DEVICES, cluster->linked_nodes, cluster->devices_per_node);
  bool has_flops;
  if (!read_flops(cluster, xml, &has_flops))
    return false;
  if (!is_chosen)
    warn_of_guess(xml, has_flops);
  note_assumptions(&preset->cluster, xml, version, has_flops);
  return true;
}

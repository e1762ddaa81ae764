// Reads what hwloc's lstopo exports. GPUs and cards are PCIDev objects, whose OSDev children may
// add details. Links are in a matrix named NVLinkBandwidth or XGMIBandwidth, whose rows name
// objects by gp_index.

#include "lib/cluster/topology.h"

#include "lib/support/map.h"

#include <stdlib.h>
#include <string.h>

enum { CLASS_NVSWITCH = 0x0680, OTHER_OBJECT = -2 };

static const char blanks[] = " \t\r\n";

typedef struct {
  AsTopology *topology;
  AsXml *xml;
  AsMap ends; // from a gp_index to a GPU's number, or to AS_NVSWITCH
} Reader;

static void name_end(Reader *r, const xmlNode *object, int end) {
  const char *index = as_xml_attribute(object, "gp_index");
  if (index)
    as_map_insert(&r->ends, &r->xml->arena, index, strlen(index), NULL)->integer = end;
}

// The size is in KiB, whether or not the unit follows it.
static bool read_gpu_details(Reader *r, AsGpu *gpu, xmlNode *device) {
  for (xmlNode *node = device; node; node = as_xml_next(device, node)) {
    name_end(r, node, r->topology->gpus.count - 1);
    if (as_xml_attribute_is(node, "name", "CUDAGlobalMemorySize") ||
        as_xml_attribute_is(node, "name", "RSMIVRAMSize")) {
      double kibibytes;
      if (!as_topology_read_number(r->xml, node, "value", &kibibytes))
        return false;
      gpu->memory_bytes = (int64_t)kibibytes * 1024;
    }
  }
  return true;
}

// `pci_type` reads "class [vendor:device] [subsystem] revision".
static bool read_device(Reader *r, xmlNode *device) {
  const char *type = as_xml_attribute(device, "pci_type");
  const char *ids = type ? strchr(type, '[') : NULL;
  const char *colon = ids ? strchr(ids, ':') : NULL;
  if (!colon)
    return as_xml_error(r->xml, device, "this PCIDev has no pci_type such as \"0302 [10de:2330]\"");
  int pci_class = (int)(strtoul(type, NULL, 16) & 0xffff);
  int vendor = (int)(strtoul(ids + 1, NULL, 16) & 0xffff);
  double speed;
  if (!as_topology_read_number(r->xml, device, "pci_link_speed", &speed))
    return false;

  if (as_xml_attribute_is(device, "subtype", "NVSwitch") ||
      (pci_class == CLASS_NVSWITCH && vendor == AS_PCI_VENDOR_NVIDIA)) {
    name_end(r, device, AS_NVSWITCH);
  } else if (as_pci_is_card(pci_class)) {
    *AS_PUSH(&r->xml->arena, &r->topology->cards) =
        (AsCard){.pcie_gb_per_second = speed, .is_rdma = as_pci_is_rdma(pci_class, vendor)};
  } else if (as_pci_is_gpu(pci_class, vendor)) {
    AsGpu *gpu = as_topology_add_gpu(r->topology, r->xml, device);
    if (!gpu)
      return false;
    gpu->vendor = vendor;
    gpu->pci_id = (int)(strtoul(colon + 1, NULL, 16) & 0xffff);
    gpu->pcie_gb_per_second = speed;
    return read_gpu_details(r, gpu, device);
  }
  return true;
}

// A list is spread over many elements of one name, ten words or so in each.
typedef struct {
  AsXml *xml;
  const char *element;
  xmlNode *next;
  const char *text;
} Words;

// Returns NULL after the last word.
static const char *take_word(Words *words, size_t *length) {
  while (!words->text[strspn(words->text, blanks)]) {
    if (!words->next)
      return NULL;
    if (as_xml_is(words->next, words->element))
      words->text = as_xml_text(words->xml, words->next);
    words->next = xmlNextElementSibling(words->next);
  }
  const char *word = words->text + strspn(words->text, blanks);
  *length = strcspn(word, blanks);
  words->text = word + *length;
  return word;
}

// A row is named "OSDev:802", or "802" if all are of one type.
static int find_end(const Reader *r, const char *word, size_t length) {
  const char *colon = memchr(word, ':', length);
  size_t skipped = colon ? (size_t)(colon + 1 - word) : 0;
  const AsMapEntry *entry = as_map_find(&r->ends, word + skipped, length - skipped);
  return entry ? (int)entry->integer : OTHER_OBJECT;
}

static bool read_matrix(Reader *r, xmlNode *matrix) {
  const char *name = as_xml_attribute(matrix, "name");
  AS_LIST(int) ends = {0};
  size_t length;
  Words names = {r->xml, "indexes", xmlFirstElementChild(matrix), ""};
  for (const char *word; (word = take_word(&names, &length));)
    *AS_PUSH(&r->xml->arena, &ends) = find_end(r, word, length);

  Words values = {r->xml, "u64values", xmlFirstElementChild(matrix), ""};
  for (int row = 0; row < ends.count; row++)
    for (int column = 0; column < ends.count; column++) {
      const char *word = take_word(&values, &length);
      if (!word || strspn(word, "0123456789") != length)
        return as_xml_error(r->xml, matrix, "%s has no whole number for row %d, column %d of %d",
                            name, row, column, ends.count);
      int from = ends.items[row], to = ends.items[column];
      double megabytes = (double)strtoull(word, NULL, 10);
      if (from >= 0 && to != from && to != OTHER_OBJECT)
        as_topology_add_link(r->topology, from, to, megabytes / 1000);
    }
  r->topology->lists_links = true;
  return !take_word(&values, &length) ||
         as_xml_error(r->xml, matrix, "%s has more than %d by %d values", name, ends.count,
                      ends.count);
}

bool as_topology_read_hwloc(AsTopology *topology, AsXml *xml) {
  Reader r = {.topology = topology, .xml = xml};
  topology->format = "hwloc topology";
  xmlNode *matrix = NULL;
  for (xmlNode *node = xml->root; node; node = as_xml_next(xml->root, node)) {
    if (as_xml_attribute_is(node, "type", "PCIDev") && as_xml_is(node, "object") &&
        !read_device(&r, node))
      return false;
    if (as_xml_attribute_is(node, "name", "NVLinkBandwidth") ||
        as_xml_attribute_is(node, "name", "XGMIBandwidth"))
      matrix = node;
  }
  return !matrix || read_matrix(&r, matrix);
}

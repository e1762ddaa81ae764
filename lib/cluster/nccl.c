// Reads NCCL's topology files: a tree of <pci> elements under each <cpu>. A dump
// (NCCL_TOPO_DUMP_FILE) holds <gpu>, <nvlink> and <net> elements. A hint (NCCL_TOPO_FILE) holds
// none of them, and its GPUs and cards show only by their PCI class. RCCL writes <xgmi> for
// <nvlink>.

#include "lib/cluster/topology.h"

#include "lib/support/map.h"

#include <stdlib.h>
#include <string.h>

enum { CLASS_NVSWITCH = 0x0680 };

typedef struct {
  AsTopology *topology;
  AsXml *xml;
  AsMap gpu_at_bus_id, hosts;
} Reader;

static int read_hex(const xmlNode *node, const char *attribute) {
  const char *text = as_xml_attribute(node, attribute);
  return text ? (int)(strtoul(text, NULL, 16) & 0xffffff) : 0;
}

static int read_class(const xmlNode *node, const char *attribute) {
  return read_hex(node, attribute) >> 8;
}

// The first two generations send 10 bits for each 8, and the next three 130 for each 128.
static bool read_pcie_speed(AsXml *xml, const xmlNode *pci, double *gb_per_second) {
  double transfers, lanes;
  if (!as_topology_read_number(xml, pci, "link_speed", &transfers) ||
      !as_topology_read_number(xml, pci, "link_width", &lanes))
    return false;
  *gb_per_second = transfers * lanes / 8 * (transfers < 8 ? 8.0 / 10 : 128.0 / 130);
  return true;
}

// One link, in one direction.
static double nvlink_gb_per_second(int sm) {
  if (sm >= 100)
    return 50;
  if (sm == 86)
    return 14.0625;
  return sm / 10 == 6 ? 20 : 25;
}

// One link, in one direction. Older versions of RCCL spell gfx90a as 910.
static double xgmi_gb_per_second(const char *gcn) {
  if (gcn && strstr(gcn, "95"))
    return 76.8;
  if (gcn && (strstr(gcn, "90") || strstr(gcn, "910")))
    return strstr(gcn, "906") || strstr(gcn, "908") ? 46 : 50;
  return 64;
}

static bool read_c2c(AsXml *xml, const xmlNode *c2c, AsGpu *gpu) {
  double megabytes, count;
  if (!as_topology_read_number(xml, c2c, "bw", &megabytes) ||
      !as_topology_read_number(xml, c2c, "count", &count))
    return false;
  gpu->c2c_gb_per_second = count * megabytes / 1000;
  return true;
}

static bool read_gpu(Reader *r, const xmlNode *pci) {
  AsGpu *gpu = as_topology_add_gpu(r->topology, r->xml, pci);
  const xmlNode *element = as_xml_child(pci, "gpu");
  double sm;
  if (!gpu || !as_topology_read_number(r->xml, element, "sm", &sm) ||
      !read_c2c(r->xml, as_xml_child(element, "c2c"), gpu))
    return false;
  gpu->vendor = as_xml_attribute(element, "gcn") ? AS_PCI_VENDOR_AMD : read_hex(pci, "vendor");
  gpu->sm = gpu->vendor == AS_PCI_VENDOR_AMD ? 0 : (int)sm; // RCCL's counts compute units
  gpu->pci_id = read_hex(pci, "device");
  const char *bus_id = as_xml_attribute(pci, "busid");
  if (bus_id)
    as_map_insert(&r->gpu_at_bus_id, &r->xml->arena, bus_id, strlen(bus_id), NULL)->integer =
        r->topology->gpus.count - 1;
  return read_pcie_speed(r->xml, pci, &gpu->pcie_gb_per_second);
}

// `nic` is NULL in a hint. A <nic> that NCCL could not place hangs from its <cpu>, not from a
// <pci>.
static bool read_card(Reader *r, const xmlNode *parent, xmlNode *nic) {
  AsCard *card = AS_PUSH(&r->xml->arena, &r->topology->cards);
  // A dump lists the cards that NCCL has chosen, and a hint those that it should choose.
  card->is_rdma = true;
  for (xmlNode *net = xmlFirstElementChild(nic); net; net = xmlNextElementSibling(net)) {
    double megabits = 0;
    if (as_xml_is(net, "net") && !as_topology_read_number(r->xml, net, "speed", &megabits))
      return false;
    card->gb_per_second += megabits / 8000;
  }
  return read_pcie_speed(r->xml, parent, &card->pcie_gb_per_second);
}

static bool read_device(Reader *r, xmlNode *node) {
  const char *host = as_xml_is(node, "cpu") ? as_xml_attribute(node, "host_hash") : NULL;
  bool is_new_host = false;
  if (host)
    as_map_insert(&r->hosts, &r->xml->arena, host, strlen(host), &is_new_host);
  r->topology->host_count += is_new_host;
  if (as_xml_is(node, "nic"))
    return read_card(r, node->parent, node);
  if (!as_xml_is(node, "pci"))
    return true;
  int pci_class = read_class(node, "class"), vendor = read_hex(node, "vendor");
  // Hints often leave the vendor out, and have no reason to list a console.
  if (as_xml_child(node, "gpu") || as_pci_is_gpu(pci_class, vendor ? vendor : AS_PCI_VENDOR_NVIDIA))
    return read_gpu(r, node);
  return !as_pci_is_card(pci_class) || as_xml_child(node, "nic") || read_card(r, node, NULL);
}

// Links to anything else, such as a CPU or a GPU outside the job, carry none of our traffic.
static bool read_links(Reader *r, int index) {
  const AsGpu *gpu = &r->topology->gpus.items[index];
  xmlNode *element = as_xml_child(gpu->node, "gpu");
  // A hint may have a bare <gpu>, just to hold its <c2c>.
  r->topology->lists_links |= element && (element->properties || !as_xml_child(element, "c2c"));
  for (xmlNode *link = xmlFirstElementChild(element); link; link = xmlNextElementSibling(link)) {
    bool is_xgmi = as_xml_is(link, "xgmi");
    if (!is_xgmi && !as_xml_is(link, "nvlink"))
      continue;
    r->topology->lists_links = true;
    double count;
    if (!as_topology_read_number(r->xml, link, "count", &count))
      return false;
    const char *target = as_xml_attribute(link, "target");
    const AsMapEntry *peer = target ? as_map_find(&r->gpu_at_bus_id, target, strlen(target)) : NULL;
    double speed = count * (is_xgmi ? xgmi_gb_per_second(as_xml_attribute(element, "gcn"))
                                    : nvlink_gb_per_second(gpu->sm));
    if (read_class(link, "tclass") == CLASS_NVSWITCH)
      as_topology_add_link(r->topology, index, AS_NVSWITCH, speed);
    else if (peer && peer->integer != index)
      as_topology_add_link(r->topology, index, (int)peer->integer, speed);
  }
  return true;
}

bool as_topology_read_nccl(AsTopology *topology, AsXml *xml) {
  Reader r = {.topology = topology, .xml = xml};
  topology->format = "NCCL topology";
  for (xmlNode *node = xml->root; node; node = as_xml_next(xml->root, node))
    if (!read_device(&r, node))
      return false;
  for (int i = 0; i < topology->gpus.count; i++)
    if (!read_links(&r, i))
      return false;
  return true;
}

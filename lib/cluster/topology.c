// Reduces the facts from a topology file to a cluster. Where parts differ the slowest counts, since
// a collective waits for it. Gaps are filled from a preset, and both are listed for the user.

#include "lib/cluster/topology.h"

#include "lib/support/units.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum { VENDOR_MELLANOX = 0x15b3 };
enum { CLASS_ETHERNET = 0x0200, CLASS_INFINIBAND = 0x0207, CLASS_FABRIC = 0x0208 };
enum {
  CLASS_VGA = 0x0300,
  CLASS_3D = 0x0302,
  CLASS_DISPLAY = 0x0380,
  CLASS_ACCELERATOR = 0x1200,
  CLASS_SERIAL_INFINIBAND = 0x0c06
};

// The range that our own format allows, in GB/s.
static const double slowest_speed = 1e-3, fastest_speed = 1e6;

// A server's VGA device is usually its management console, unless NVIDIA made it.
bool as_pci_is_gpu(int pci_class, int vendor) {
  if (vendor == AS_PCI_VENDOR_AMD && (pci_class == CLASS_DISPLAY || pci_class == CLASS_ACCELERATOR))
    return true;
  return pci_class == CLASS_3D || (pci_class == CLASS_VGA && vendor == AS_PCI_VENDOR_NVIDIA);
}

bool as_pci_is_card(int pci_class) {
  return pci_class == CLASS_ETHERNET || pci_class == CLASS_INFINIBAND ||
         pci_class == CLASS_FABRIC || pci_class == CLASS_SERIAL_INFINIBAND;
}

bool as_pci_is_rdma(int pci_class, int vendor) {
  return pci_class != CLASS_ETHERNET || vendor == VENDOR_MELLANOX;
}

AsGpu *as_topology_add_gpu(AsTopology *topology, AsXml *xml, const xmlNode *node) {
  if (topology->gpus.count == AS_MAX_NODE_DEVICES) {
    as_diag_report(xml->diag, AS_ERROR, as_xml_place(xml, node),
                   "a node cannot have more than %d GPUs", AS_MAX_NODE_DEVICES);
    return NULL;
  }
  AsGpu *gpu = AS_PUSH(&xml->arena, &topology->gpus);
  gpu->node = node;
  gpu->island = topology->gpus.count - 1;
  return gpu;
}

static int find_island(const AsTopology *topology, int gpu) {
  while (topology->gpus.items[gpu].island != gpu)
    gpu = topology->gpus.items[gpu].island;
  return gpu;
}

void as_topology_add_link(AsTopology *topology, int gpu, int peer, double gb_per_second) {
  if (gb_per_second <= 0)
    return;
  AsGpu *gpus = topology->gpus.items;
  gpus[gpu].link_gb_per_second += gb_per_second;
  if (peer == AS_NVSWITCH) {
    gpus[gpu].has_switch = true;
    return;
  }
  gpus[gpu].peer_count++;
  int a = find_island(topology, gpu), b = find_island(topology, peer);
  gpus[AS_MAX(a, b)].island = AS_MIN(a, b);
}

bool as_topology_read_number(AsXml *xml, const xmlNode *node, const char *attribute,
                             double *value) {
  const char *text = as_xml_attribute(node, attribute);
  *value = 0;
  if (!text || !*text || strncasecmp(text, "unknown", 7) == 0 || strcmp(text, "-1") == 0)
    return true;
  return (as_number_parse(text, value) && *value >= 0 && *value <= 1e9) ||
         as_xml_error(xml, node, "%s='%.80s' is not a number from 0 to 1e9", attribute, text);
}

typedef struct {
  const AsTopology *topology;
  AsXml *xml;
  const AsPreset *preset;
  AsCluster *cluster;
  int host_count;
  const char *read, *assumed; // lists for the notes
} Resolution;

AS_PRINTF(3) static void add_fact(Resolution *r, const char **list, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *fact = as_arena_vformat(&r->xml->arena, format, args);
  va_end(args);
  *list = *list ? as_arena_format(&r->xml->arena, "%s; %s", *list, fact) : fact;
}

static double slower(double a, double b) {
  return a > 0 && b > 0 ? fmin(a, b) : fmax(a, b);
}

static double clamp_speed(double gb_per_second) {
  return fmin(fmax(gb_per_second, slowest_speed), fastest_speed);
}

static const AsPreset *recognise_gpu(Resolution *r) {
  const AsGpu *gpu = &r->topology->gpus.items[0];
  for (int i = 1; i < r->topology->gpus.count; i++)
    if (gpu[i].pci_id && gpu->pci_id && gpu[i].pci_id != gpu->pci_id) {
      as_diag_warning(r->xml->diag, as_xml_place(r->xml, gpu[i].node),
                      "this GPU differs from the first, but all are taken to be like the first");
      break;
    }
  const AsPreset *preset = as_preset_find_pci_id(gpu->vendor, gpu->pci_id);
  if (preset)
    return preset;
  preset = as_preset_nearest(gpu->vendor, gpu->sm);
  const char *reason =
      gpu->pci_id ? as_arena_format(&r->xml->arena, "no preset has PCI device 0x%04x", gpu->pci_id)
                  : "the file does not name the GPU";
  as_diag_warning(r->xml->diag, r->xml->place, "%s, so it is taken to be %s", reason,
                  preset->cluster.device);
  as_diag_hint(r->xml->diag, "give the cluster as PRESET:FILE to choose another");
  as_presets_hint(r->xml->diag);
  return preset;
}

static void resolve_device(Resolution *r) {
  int count = r->cluster->devices_per_node = r->topology->gpus.count / r->host_count;
  add_fact(r, &r->read, "%d GPU%s", count, count == 1 ? "" : "s");
  int64_t memory_bytes = r->topology->gpus.items[0].memory_bytes;
  for (int i = 1; i < r->topology->gpus.count; i++)
    memory_bytes = AS_MIN(memory_bytes, r->topology->gpus.items[i].memory_bytes);
  if (memory_bytes > 0)
    r->cluster->memory_bytes = memory_bytes;
  add_fact(r, memory_bytes > 0 ? &r->read : &r->assumed, "%s of memory",
           as_bytes_format(r->cluster->memory_bytes, &r->xml->arena));
  add_fact(r, &r->assumed, "FLOP/s, memory speed, efficiencies and latencies");
}

// Only each GPU's own link counts: traffic to its card stays below the switches further up.
static void resolve_pcie(Resolution *r) {
  double pcie = 0, c2c = 0;
  for (int i = 0; i < r->topology->gpus.count; i++) {
    pcie = slower(pcie, r->topology->gpus.items[i].pcie_gb_per_second);
    c2c = slower(c2c, r->topology->gpus.items[i].c2c_gb_per_second);
  }
  double speed = c2c > 0 ? c2c : pcie;
  if (speed > 0)
    r->cluster->pcie_gb_per_second = clamp_speed(speed);
  add_fact(r, speed > 0 ? &r->read : &r->assumed, "%s %.4g GB/s", c2c > 0 ? "C2C" : "PCIe",
           r->cluster->pcie_gb_per_second);
}

// A file shows only the nodes that its job ran on, so the preset's domain counts if it is larger.
static void resolve_domain(Resolution *r, bool has_switches) {
  const AsCluster *preset = &r->preset->cluster;
  int assumed =
      preset->linked_nodes > 1 ? as_cluster_domain_size(preset) / r->cluster->devices_per_node : 1;
  int count = r->cluster->linked_nodes = has_switches ? AS_MAX(r->host_count, assumed) : 1;
  if (count > 1)
    add_fact(r, count == r->host_count ? &r->read : &r->assumed, "%d nodes in an NVLink domain",
             count);
}

// Files do not show the links between switches, so all the switches count as one.
static void resolve_link(Resolution *r) {
  const AsTopology *topology = r->topology;
  AsCluster *cluster = r->cluster;
  bool all_switched = true, all_joined = true, all_direct = true;
  double speed = INFINITY;
  for (int i = 0; i < topology->gpus.count; i++) {
    all_switched &= topology->gpus.items[i].has_switch;
    all_joined &= find_island(topology, i) == 0;
    all_direct &= topology->gpus.items[i].peer_count >= topology->gpus.count - 1;
    speed = fmin(speed, topology->gpus.items[i].link_gb_per_second);
  }

  bool is_amd = topology->gpus.items[0].vendor == AS_PCI_VENDOR_AMD;
  const char *path = is_amd ? "xGMI" : "NVLink";
  bool has_links = as_preset_has_links(r->preset);
  if (!topology->lists_links && has_links) {
    all_switched = !cluster->is_direct;
    int peers = r->preset->cluster.devices_per_node - 1;
    if (cluster->is_direct && cluster->devices_per_node > 1)
      cluster->link.gb_per_second *= fmin(cluster->devices_per_node - 1, peers) / peers;
  } else if (speed > 0 && (all_switched || all_joined)) {
    if (!has_links)
      cluster->link = as_preset_default()->cluster.link;
    cluster->link.gb_per_second = clamp_speed(speed);
    cluster->switch_reduces &= all_switched;
    cluster->is_direct = all_direct && !all_switched;
    path = all_switched ? "NVLink switches" : path;
  } else {
    cluster->link.gb_per_second = cluster->pcie_gb_per_second;
    if (has_links)
      cluster->link.efficiency = AS_PCIE_EFFICIENCY;
    cluster->switch_reduces = cluster->is_direct = all_switched = false;
    path = as_arena_format(&r->xml->arena, "PCIe, as no %s joins them all", path);
  }
  add_fact(r, topology->lists_links ? &r->read : &r->assumed, "GPU to GPU %.4g GB/s over %s",
           cluster->link.gb_per_second, path);
  resolve_domain(r, all_switched);
}

// Like NCCL, this leaves plain Ethernet cards aside if there are better ones. So it does cards of
// under half the best one's speed, which serve storage or management.
static int count_useful_cards(const AsTopology *topology, double *speed, double *pcie_speed) {
  const AsCard *cards = topology->cards.items;
  bool has_rdma = false;
  for (int i = 0; i < topology->cards.count; i++)
    has_rdma |= cards[i].is_rdma;
  double best = 0;
  for (int i = 0; i < topology->cards.count; i++)
    if (cards[i].is_rdma == has_rdma)
      best = fmax(best, cards[i].gb_per_second);
  int count = 0;
  for (int i = 0; i < topology->cards.count; i++)
    if (cards[i].is_rdma == has_rdma && 2 * cards[i].gb_per_second >= best) {
      count++;
      *speed = slower(*speed, cards[i].gb_per_second);
      *pcie_speed = slower(*pcie_speed, cards[i].pcie_gb_per_second);
    }
  return AS_MIN(count, AS_MAX_NODE_DEVICES);
}

// Port speeds double with each generation, as PCIe's do: an older slot means an older card.
static double fit_port_to_pcie(double port, double pcie) {
  while (pcie > 0 && port > pcie)
    port /= 2;
  return port;
}

static void resolve_network(Resolution *r) {
  AsCluster *cluster = r->cluster;
  double speed = 0, pcie_speed = 0;
  int count = count_useful_cards(r->topology, &speed, &pcie_speed);
  if (count > 0)
    cluster->cards_per_node = AS_MAX(count / r->host_count, 1);
  cluster->card.gb_per_second =
      clamp_speed(speed > 0 ? slower(speed, pcie_speed)
                            : fit_port_to_pcie(cluster->card.gb_per_second, pcie_speed));

  const char *cards = as_arena_format(&r->xml->arena, "%d network card%s", cluster->cards_per_node,
                                      cluster->cards_per_node == 1 ? "" : "s");
  if (speed == 0)
    add_fact(r, &r->read, "%s", count > 0 ? cards : "no network card");
  add_fact(r, speed > 0 ? &r->read : &r->assumed, "%s of %.4g Gb/s, %.4g GB/s in all", cards,
           cluster->card.gb_per_second * 8, cluster->card.gb_per_second * cluster->cards_per_node);
}

bool as_topology_resolve(const AsTopology *topology, AsXml *xml, const AsPreset *preset,
                         AsCluster *cluster) {
  if (topology->gpus.count == 0) {
    as_diag_report(xml->diag, AS_ERROR, as_xml_place(xml, xml->root), "this %s lists no GPU",
                   topology->format);
    as_diag_hint(xml->diag, "to plan for a machine without one, use the cpu preset");
    return false;
  }
  Resolution r = {topology, xml, .cluster = cluster, .host_count = AS_MAX(topology->host_count, 1)};
  if (topology->gpus.count % r.host_count != 0)
    return as_xml_error(xml, xml->root, "nodes must be alike, but %d GPUs lie in %d of them",
                        topology->gpus.count, r.host_count);
  r.preset = preset ? preset : recognise_gpu(&r);
  *cluster = r.preset->cluster;
  resolve_device(&r);
  resolve_pcie(&r);
  resolve_link(&r);
  resolve_network(&r);
  as_diag_note(xml->diag, xml->place, "read from this %s: %s", topology->format, r.read);
  as_diag_note(xml->diag, xml->place, "assumed from the %s preset: %s; as many nodes as needed",
               cluster->device, r.assumed);
  return true;
}

// Cluster descriptions in all three formats, good and bad.

#include "lib/cluster/presets.h"
#include "test/unit/suite.h"

#include <string.h>

#define OURS(body) "<cluster version='1'>" body "</cluster>"

#define NCCL(body) "<system version='1'><cpu>" body "</cpu></system>"
#define GEN4 " link_speed='16.0 GT/s PCIe' link_width='16'"
#define GPU(bus, id, body)                                                                         \
  "<pci busid='" bus "' class='0x030200' device='" id "'" GEN4 ">" body "</pci>"
#define H100(bus, links) GPU(bus, "0x2330", "<gpu sm='90'>" links "</gpu>")
#define TO_SWITCH(count) "<nvlink target='ff' count='" count "' tclass='0x068000'/>"
#define TO_GPU(bus) "<nvlink target='" bus "' count='6' tclass='0x030200'/>"
#define CARD(body) "<pci class='0x020700'" GEN4 ">" body "</pci>"
#define PORT(megabits) "<net speed='" megabits "'/>"
#define AMD(bus, id, body)                                                                         \
  "<pci busid='" bus "' class='0x120000' vendor='0x1002' device='" id "'" GEN4 ">" body "</pci>"
#define MI300X(bus, links) AMD(bus, "0x74a1", "<gpu sm='304' gcn='gfx942'>" links "</gpu>")
#define XGMI(bus) "<xgmi target='" bus "' count='1' tclass='0x120000'/>"
#define C2C "<c2c bw='40000' count='5'/>"
#define BLACKWELL(bus, id) GPU(bus, id, "<gpu sm='100'>" TO_SWITCH("18") C2C "</gpu>")
#define TRAY(host, id)                                                                             \
  "<cpu host_hash='" host "'>" BLACKWELL("1", id) BLACKWELL("2", id) CARD("") "</cpu>"

#define HWLOC(body)                                                                                \
  "<!DOCTYPE topology SYSTEM 'absent.dtd'><topology version='2.0'>" body "</topology>"
#define DEVICE(index, type, body)                                                                  \
  "<object type='PCIDev' gp_index='" index "' pci_type='" type "' pci_link_speed='15.75'>" body    \
  "</object>"
#define V100(index)                                                                                \
  DEVICE("9" index, "0302 [10de:1db8]", "<object type='OSDev' gp_index='" index "'/>")
#define MATRIX(indexes, first, rest)                                                               \
  "<distances2hetero name='NVLinkBandwidth'><indexes>" indexes "</indexes><u64values>" first       \
  "</u64values><u64values>" rest "</u64values></distances2hetero>"

static AsCluster read_cluster(const char *text) {
  AsDiag diag = {0};
  AsCluster cluster = {0};
  if (!as_cluster_parse(&cluster, text, strlen(text), "c.xml", &diag)) {
    CU_FAIL("the cluster was refused");
    as_diag_flush(&diag, "test", stderr);
  }
  as_diag_release(&diag);
  return cluster;
}

// Whether reading gives a message of that severity, in which "place: text" holds `words`.
static bool says(const char *text, AsSeverity severity, const char *words) {
  AsDiag diag = {0};
  bool ok = as_cluster_parse(&(AsCluster){0}, text, strlen(text), "c.xml", &diag), found = false;
  for (int i = 0; i < diag.messages.count; i++) {
    const AsMessage *m = &diag.messages.items[i];
    found |= m->severity == severity &&
             strstr(as_arena_format(&diag.arena, "%s: %s", m->place, m->text), words);
  }
  if (!found)
    as_diag_flush(&diag, "test", stderr);
  as_diag_release(&diag);
  return found && ok == (severity != AS_ERROR);
}

static void check_round_trip(const AsCluster *cluster) {
  AsDiag diag = {0};
  AsCluster copy = {0};
  const char *text = as_cluster_format(cluster, &diag.arena);
  CU_ASSERT(as_cluster_parse(&copy, text, strlen(text), NULL, &diag));
  CU_ASSERT_EQUAL(diag.messages.count, 0);
  CU_ASSERT_STRING_EQUAL(as_cluster_format(&copy, &diag.arena), text);
  CU_ASSERT_EQUAL(copy.pcie_gb_per_second, cluster->pcie_gb_per_second);
  as_diag_release(&diag);
}

static void clusters_survive_printing(void) {
  AsCluster cluster;
  for (int i = 0; as_preset_name(i); i++) {
    CU_ASSERT(as_cluster_load(&cluster, as_preset_name(i), NULL));
    check_round_trip(&cluster);
  }
  CU_ASSERT(as_cluster_load(&cluster, "H100", NULL));
  cluster = read_cluster(NCCL(H100("1", "") CARD("<nic>" PORT("1") "</nic>")));
  check_round_trip(&cluster);
  cluster = read_cluster(
      OURS("<device><flops type='float32' tera-per-second='3'/></device><nodes count='3'/>"));
  check_round_trip(&cluster);
}

static void our_format_amends_a_preset(void) {
  const char *text = "<cluster version='1' preset='a100'><nodes count='2' devices='4'/>"
                     "<device name='mine'><flops type='bfloat16' tera-per-second='200'/></device>"
                     "<memory size='40 GiB'/><link switch-reduces='1' latency-us='2.5'/></cluster>";
  AsCluster c = read_cluster(text);
  CU_ASSERT_STRING_EQUAL(c.device, "mine");
  CU_ASSERT(c.memory_bytes == INT64_C(40) << 30 && c.devices_per_node == 4 && c.node_count == 2);
  CU_ASSERT(c.tflops[AS_BF16] == 200 && c.tflops[AS_F16] == 312);
  CU_ASSERT(c.switch_reduces && c.link.latency_us == 2.5 && c.link.gb_per_second == 300);
  CU_ASSERT(c.link.step_us == 0 && c.card.step_us == 10);
  CU_ASSERT(says(text, AS_NOTE, "assumed from the a100 preset"));
  CU_ASSERT(says(text, AS_NOTE, "300 GB/s between devices"));

  AsDiag diag = {0};
  CU_ASSERT(as_cluster_check_mesh(&c, &(AsMesh){2, {2, 4}}, &diag));
  CU_ASSERT_FALSE(as_cluster_check_mesh(&c, &(AsMesh){2, {3, 3}}, &diag));
  as_diag_release(&diag);
}

static void an_efficiency_holds_for_fused_programs_too(void) {
  CU_ASSERT(read_cluster("<cluster version='2'/>").fused_efficiency == 0.67);
  CU_ASSERT(read_cluster(OURS("<device efficiency='0.5'/>")).fused_efficiency == 0.5);
  AsCluster both = read_cluster(
      "<cluster version='2'><device efficiency='0.5' fused-efficiency='0.75'/></cluster>");
  CU_ASSERT(both.compute_efficiency == 0.5 && both.fused_efficiency == 0.75);
}

static void errors_give_line_and_cause(void) {
  static const struct {
    const char *text, *words;
  } cases[] = {
      {"", "it is empty"},
      {"<cluster version='1'>\n<nodes>\n</cluster>", "c.xml:3: cannot read this as XML"},
      {"<html/>", "c.xml:1: <html> does not describe a cluster"},
      {"<cluster/>", "'version' is required"},
      {"<cluster version='3'><racks/></cluster>", "version 3 is newer"},
      {OURS("<link nodes='129'/>"), "at most 1024 devices, not 129 nodes of 8"},
      {OURS("<link compute-share='1.5'/>"), "'compute-share'"},
      {"<cluster version='1' preset='z80'/>", "unknown preset 'z80'"},
      {OURS("\n\n<racks/>"), "c.xml:3: not a valid cluster: Element 'racks'"},
      {OURS("\n<nodes devices='0'/>"), "c.xml:2: not a valid cluster"},
      {OURS("<nodes devices='1025'/>"), "'devices'"},
      {OURS("<link gb-per-second='-4'/>"), "'gb-per-second'"},
      {OURS("<link gb-per-second='NaN'/>"), "NaN"},
      {OURS("<link efficiency='1.5'/>"), "'efficiency'"},
      {OURS("<link speed='4'/>"), "'speed' is not allowed"},
      {OURS("\n<memory size='lots'/>"), "c.xml:2: 'lots' is not a size"},
      {OURS("<device><flops type='f3' tera-per-second='1'/></device>"), "unknown element type"},
      {"<!DOCTYPE cluster [<!ENTITY n '8'>]>" OURS("<nodes devices='&n;'/>"),
       "entity declarations"},
      {NCCL(CARD("")), "lists no GPU"},
      {NCCL("\n" H100("1", TO_SWITCH("many"))), "c.xml:2: count='many'"},
      {NCCL(H100("1", TO_SWITCH("-3"))), "count='-3'"},
      {HWLOC(DEVICE("1", "0302", "")), "no pci_type"},
      {HWLOC(V100("1") V100("2") MATRIX("1 2", "0 5", "5")), "row 1, column 1"},
      {HWLOC(V100("1") V100("2") MATRIX("1 2", "0 5", "5 0 0")), "more than 2 by 2"},
  };
  for (int i = 0; i < AS_COUNT(cases); i++)
    CU_ASSERT(says(cases[i].text, AS_ERROR, cases[i].words));
}

static void nccl_nvlinks_add_up(void) {
  AsCluster c =
      read_cluster(NCCL(H100("1", TO_SWITCH("5") TO_SWITCH("4")) H100("2", TO_SWITCH("18"))));
  CU_ASSERT(c.devices_per_node == 2 && c.link.gb_per_second == 225 && c.switch_reduces);
  CU_ASSERT_DOUBLE_EQUAL(c.pcie_gb_per_second, 31.5, 0.01);
  c = read_cluster(
      NCCL(H100("1", TO_GPU("2")) H100("2", TO_GPU("1") TO_GPU("3")) H100("3", TO_GPU("2"))));
  CU_ASSERT(c.link.gb_per_second == 150 && !c.switch_reduces);
}

static void unjoined_gpus_talk_over_pcie(void) {
  static const char *const texts[] = {NCCL(H100("1", "") H100("2", "")),
                                      NCCL(H100("1", TO_GPU("2")) H100("2", TO_GPU("1"))
                                               H100("3", TO_GPU("4")) H100("4", TO_GPU("3"))),
                                      NCCL(GPU("1", "0x20f1", "") GPU("2", "0x20f1", ""))};
  for (int i = 0; i < AS_COUNT(texts); i++)
    CU_ASSERT_DOUBLE_EQUAL(read_cluster(texts[i]).link.gb_per_second, 31.5, 0.01);
}

static void nccl_ports_share_a_card(void) {
  const char *text = NCCL(H100("1", "") CARD("<nic>" PORT("100000") PORT("100000") "</nic>")
                              CARD("<nic>" PORT("200000") "</nic>") "<nic>" PORT("10000") "</nic>");
  AsCluster c = read_cluster(text);
  CU_ASSERT(c.cards_per_node == 2 && c.card.gb_per_second == 25);
  CU_ASSERT(says(text, AS_NOTE, "2 network cards of 200 Gb/s, 50 GB/s in all"));
}

static void nccl_hints_lean_on_a_preset(void) {
  const char *text = NCCL(GPU("1", "0x20b0", "") GPU("2", "0x20b0", "") CARD(""));
  AsCluster c = read_cluster(text);
  CU_ASSERT_STRING_EQUAL(c.device, "a100-40gb");
  CU_ASSERT(c.devices_per_node == 2 && c.link.gb_per_second == 300 && c.cards_per_node == 1);
  CU_ASSERT(says(text, AS_NOTE, "assumed from the a100-40gb preset"));
  CU_ASSERT(says(NCCL("<pci class='0x030200'/>"), AS_WARNING, "does not name the GPU"));
  CU_ASSERT(says(NCCL(GPU("1", "0x1234", "<gpu sm='75'/>")), AS_WARNING, "taken to be v100"));
  CU_ASSERT(says(NCCL(H100("1", "") GPU("2", "0x20b0", "")), AS_WARNING, "differs from the first"));
}

static void hwloc_matrices_give_nvlinks(void) {
  AsCluster c = read_cluster(HWLOC(V100("1") V100("2") DEVICE("3", "0680 [10de:1ac2]", "") MATRIX(
      "OSDev:1 OSDev:2 PCIDev:3", "1000000 0 50000 0", "1000000 75000 50000 75000 0")));
  CU_ASSERT_STRING_EQUAL(c.device, "v100");
  CU_ASSERT(c.devices_per_node == 2 && c.link.gb_per_second == 50 && c.pcie_gb_per_second == 15.75);
  c = read_cluster(HWLOC(V100("1") V100("2") MATRIX("1 2", "0 25000", "25000 0")));
  CU_ASSERT_EQUAL(c.link.gb_per_second, 25);
}

static void hwloc_consoles_and_slow_cards_are_left_out(void) {
  AsCluster c =
      read_cluster(HWLOC(DEVICE("1", "0302 [10de:1db8]",
                                "<object><info name='CUDAGlobalMemorySize' value='2048'/></object>")
                             DEVICE("2", "0300 [1a03:2000]", "") DEVICE("3", "0200 [8086:1521]", "")
                                 DEVICE("4", "0207 [15b3:1017]", "")));
  CU_ASSERT(c.devices_per_node == 1 && c.cards_per_node == 1 && c.memory_bytes == 2 << 20);
}

static void each_gpu_is_priced_as_itself(void) {
  static const struct {
    const char *text, *name;
    double tflops, link;
  } cases[] = {
      {NCCL(GPU("1", "0x2901", "")), "b200", 2250, 900},
      {NCCL(GPU("1", "0x2941", "")), "gb200", 2500, 900},
      {NCCL(GPU("1", "0x2331", "")), "h100-pcie", 756, 31.5},
      {NCCL(GPU("1", "0x26b9", "")), "l40s", 362, 31.5},
      {NCCL(AMD("1", "0x74a1", "")), "mi300x", 1307, 448},
      {HWLOC(DEVICE("1", "1200 [1002:74a5]", "")), "mi325x", 1307, 448},
  };
  for (int i = 0; i < AS_COUNT(cases); i++) {
    AsCluster c = read_cluster(cases[i].text);
    CU_ASSERT_STRING_EQUAL(c.device, cases[i].name);
    CU_ASSERT_EQUAL(c.tflops[AS_BF16], cases[i].tflops);
    CU_ASSERT_DOUBLE_EQUAL(c.link.gb_per_second, cases[i].link, 0.01);
  }
}

static void a_guessed_device_is_a_warning(void) {
  CU_ASSERT(says(NCCL("<pci><gpu sm='100'/></pci>"), AS_WARNING, "taken to be b200"));
  CU_ASSERT(
      says(NCCL("<pci><gpu sm='110' gcn='gfx90a'/></pci>"), AS_WARNING, "taken to be mi300x"));
  CU_ASSERT(says(NCCL(AMD("1", "0x2330", "")), AS_WARNING, "taken to be mi300x"));
  CU_ASSERT(says(HWLOC(DEVICE("1", "0302 [10de:1234]", "")), AS_WARNING, "taken to be h100"));
  CU_ASSERT(says(OURS("<device name='tpu'/>"), AS_WARNING, "'tpu', so it is taken to be h100"));
}

static void xgmi_links_add_up(void) {
  const char *text = NCCL(MI300X("1", XGMI("2") XGMI("3")) MI300X("2", XGMI("1") XGMI("3"))
                              MI300X("3", XGMI("1") XGMI("2")));
  AsCluster c = read_cluster(text);
  CU_ASSERT(c.devices_per_node == 3 && c.link.gb_per_second == 128 && c.is_direct);
  CU_ASSERT(says(text, AS_NOTE, "128 GB/s over xGMI"));
  c = read_cluster(NCCL(MI300X("1", "") MI300X("2", "")));
  CU_ASSERT(c.link.gb_per_second == c.pcie_gb_per_second && !c.is_direct);
  c = read_cluster(HWLOC(DEVICE("1", "1200 [1002:74a1]", "") DEVICE(
      "2", "1200 [1002:74a1]", "") "<distances2 name='XGMIBandwidth'><indexes>1 2</indexes>"
                                   "<u64values>0 50000 50000 0</u64values></distances2>"));
  CU_ASSERT(c.link.gb_per_second == 50 && c.is_direct);
}

static void c2c_stands_in_for_pcie(void) {
  const char *hint = NCCL(GPU("1", "0x2941", "<gpu>" C2C "</gpu>"));
  AsCluster c = read_cluster(hint);
  CU_ASSERT(c.pcie_gb_per_second == 200 && c.link.gb_per_second == 900);
  CU_ASSERT(says(hint, AS_NOTE, "C2C 200 GB/s"));
}

static void nvlink_domains_span_nodes(void) {
  const char *text = "<system>" TRAY("0xa", "0x2901") TRAY("0xb", "0x2901") "</system>";
  AsCluster c = read_cluster(text);
  CU_ASSERT(c.devices_per_node == 2 && c.linked_nodes == 2 && c.cards_per_node == 1);
  CU_ASSERT(says(text, AS_NOTE, "2 nodes in an NVLink domain"));
  c = read_cluster("<system>" TRAY("0xa", "0x2941") "</system>");
  CU_ASSERT_EQUAL(as_cluster_domain_size(&c), 72);
  c = read_cluster(NCCL(GPU("1", "0x2941", "<gpu sm='100'/>")));
  CU_ASSERT_EQUAL(c.linked_nodes, 1);
  CU_ASSERT(
      says("<system>" TRAY("0xa", "0x2941") "<cpu host_hash='0xb'>" H100("1", "") "</cpu></system>",
           AS_ERROR, "3 GPUs lie in 2"));
}

SUITE(CASE(each_gpu_is_priced_as_itself), CASE(a_guessed_device_is_a_warning),
      CASE(xgmi_links_add_up), CASE(c2c_stands_in_for_pcie), CASE(nvlink_domains_span_nodes),
      CASE(clusters_survive_printing), CASE(our_format_amends_a_preset),
      CASE(an_efficiency_holds_for_fused_programs_too), CASE(errors_give_line_and_cause),
      CASE(nccl_nvlinks_add_up), CASE(unjoined_gpus_talk_over_pcie), CASE(nccl_ports_share_a_card),
      CASE(nccl_hints_lean_on_a_preset), CASE(hwloc_matrices_give_nvlinks),
      CASE(hwloc_consoles_and_slow_cards_are_left_out))

// Sequential tree-reweighted message passing (TRW-S). A sweep visits the nodes in order. A node's
// belief is its cost plus every message it has received; it keeps the belief's minimum, and shares
// the rest among its edges to later nodes. What the nodes keep sums to a lower bound.
//
// That argument needs only that no belief or message is overstated. Each is monotone in what it is
// computed from, so rounding toward minus infinity keeps the bound valid in single precision.

#include "lib/solver/messages.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

AsMessages as_messages_create(const AsNetwork *net, AsArena *arena) {
  return (AsMessages){.net = net,
                      .received = AS_NEW(arena, float, net->message_floats),
                      .costs = AS_NEW(arena, float, net->first_strategy[net->node_count]),
                      .belief = AS_NEW(arena, float, net->width),
                      .in = AS_NEW(arena, float, net->width),
                      .out = AS_NEW(arena, float, net->width),
                      .rows = AS_NEW(arena, int, net->width),
                      .rounded = AS_NEW(arena, bool, net->node_count)};
}

void as_messages_charge(AsMessages *messages, const AsRegion *region, const AsPrices *prices,
                        const int32_t *choice) {
  const AsNetwork *net = messages->net;
  int mode = fegetround();
  fesetround(FE_DOWNWARD);
  for (int i = 0; i < region->count; i++) {
    int node = region->sorted[i];
    float *costs = messages->costs + net->first_strategy[node];
    as_prices_charge(prices, net, node, costs);
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
      const AsNetworkPort *port = &net->ports[p];
      if (!region->holds[port->other])
        as_network_port_add_costs(net, port, choice[port->other], as_network_strategies(net, node),
                                  costs);
    }
  }
  fesetround(mode);
}

static void add_received(const AsMessages *messages, const AsNetworkPort *port, int count) {
  const float *restrict received = messages->received + port->message;
  const int32_t *restrict rows = port->rows;
  float *restrict belief = messages->belief;
  for (int s = 0; s < count; s++)
    belief[s] += received[rows[s]];
}

static float least_of(const float *values, int count) {
  float least[4] = {INFINITY, INFINITY, INFINITY, INFINITY};
  int i = 0;
  for (; i + 4 <= count; i += 4)
    for (int j = 0; j < 4; j++)
      least[j] = AS_MIN(least[j], values[i + j]);
  for (; i < count; i++)
    least[0] = AS_MIN(least[0], values[i]);
  return AS_MIN(AS_MIN(least[0], least[1]), AS_MIN(least[2], least[3]));
}

// Sends `share` of the belief above `kept`, for each unit of the edge's weight. The message is not
// shifted to a minimum of zero: a hopeless strategy's entry can be hugely negative, and the shift
// would round away the entries that matter.
static void send(AsMessages *messages, const AsNetworkPort *port, int count, float kept,
                 float share) {
  const AsMatrix *matrix = port->matrix;
  const float *restrict received = messages->received + port->message;
  const float *restrict belief = messages->belief;
  float *restrict in = messages->in;
  float weight = port->weight, per_weight = 1 / weight;
  for (int r = 0; r < matrix->row_count; r++)
    in[r] = INFINITY;
  for (int s = 0; s < count; s++)
    in[port->rows[s]] = AS_MIN(in[port->rows[s]], belief[s]);
  for (int r = 0; r < matrix->row_count; r++)
    in[r] = as_cost_is_barred(in[r]) ? (float)AS_BARRED
                                     : share * (in[r] - kept) - per_weight * received[r];

  as_matrix_min_plus(matrix, in, messages->out, messages->rows);
  const float *restrict out = messages->out;
  float *restrict sent = messages->received + messages->net->ports[port->twin].message;

  for (int c = 0; c < matrix->column_count; c++)
    sent[c] = weight * out[c];
}

static double visit(AsMessages *messages, const AsRegion *region, int node, bool forward) {
  const AsNetwork *net = messages->net;
  const AsNetworkPort *first = net->ports + net->first_port[node];
  const AsNetworkPort *end = net->ports + net->first_port[node + 1];
  int count = as_network_strategies(net, node);
  memcpy(messages->belief, messages->costs + net->first_strategy[node], count * sizeof(float));
  float earlier = 0, later = 0;
  for (const AsNetworkPort *port = first; port < end; port++)
    if (region->holds[port->other]) {
      add_received(messages, port, count);
      *(port->other < node ? &earlier : &later) += port->weight;
    }

  float kept = least_of(messages->belief, count);

  for (const AsNetworkPort *port = first; port < end; port++)
    if (region->holds[port->other] && (port->other > node) == forward)
      send(messages, port, count, kept, 1 / AS_MAX(earlier, later));
  return kept;
}

double as_messages_sweep(AsMessages *messages, const AsRegion *region, bool forward) {
  int mode = fegetround();
  fesetround(FE_DOWNWARD);
  double bound = 0;
  for (int i = 0; i < region->count; i++)
    bound += visit(messages, region, region->sorted[forward ? i : region->count - 1 - i], forward);
  fesetround(mode);
  return bound;
}

void as_messages_round(AsMessages *messages, const AsRegion *region, int32_t *choice) {
  const AsNetwork *net = messages->net;
  float *belief = messages->belief;
  for (int i = 0; i < region->count; i++) {
    int node = region->nodes[i], count = as_network_strategies(net, node);
    memcpy(belief, messages->costs + net->first_strategy[node], count * sizeof(float));
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
      const AsNetworkPort *port = &net->ports[p];
      if (messages->rounded[port->other])
        as_network_port_add_costs(net, port, choice[port->other], count, belief);
      else if (region->holds[port->other])
        add_received(messages, port, count);
    }
    int best = 0;
    for (int s = 1; s < count; s++)
      if (belief[s] < belief[best])
        best = s;
    choice[node] = best;
    messages->rounded[node] = true;
  }
  for (int i = 0; i < region->count; i++)
    messages->rounded[region->nodes[i]] = false;
}

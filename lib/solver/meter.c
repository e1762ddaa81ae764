// Asks the caller's `measure` for the memory of a choice, or else sums its usages. Measuring costs
// as much as several sweeps of a tied problem, and the search keeps coming back to the same few
// choices, so the most recent readings are kept.

#include "lib/solver/meter.h"

#include <string.h>

AsMeter as_meter_create(AsSolveContext *context, const AsBlocks *blocks, AsArena *arena) {
  const AsProblem *problem = as_context_network(context, blocks)->problem;
  AsMeter meter = {context, blocks};
  for (int i = 0; i < AS_METER_READINGS; i++)
    meter.readings[i] = (AsReading){AS_NEW(arena, int32_t, problem->node_count),
                                    AS_NEW(arena, int64_t, problem->time_count + 1)};
  return meter;
}

static void ask_caller(const AsMeter *meter, AsReading *reading) {
  AsSolveContext *context = meter->context;
  int time_count = context->net.problem->time_count;
  memset(reading->bytes_by_time, 0, time_count * sizeof(int64_t));
  pthread_mutex_lock(&context->measuring);
  as_blocks_untie(meter->blocks, context->net.node_count, reading->choice, context->untied);
  as_presolved_expand(&context->presolved, context->untied, context->expanded);
  context->options->measure(context->options->context, context->expanded, reading->bytes_by_time);
  pthread_mutex_unlock(&context->measuring);
  reading->peak_bytes = 0;
  for (int t = 0; t < time_count; t++)
    reading->peak_bytes = AS_MAX(reading->peak_bytes, reading->bytes_by_time[t]);
}

const AsReading *as_meter_read(AsMeter *meter, const int32_t *choice, int64_t *work) {
  const AsSolveContext *context = meter->context;
  const AsNetwork *net = as_context_network(context, meter->blocks);
  size_t choice_bytes = net->node_count * sizeof *choice;
  AsReading *oldest = meter->readings;
  for (AsReading *reading = oldest; reading < meter->readings + AS_METER_READINGS; reading++) {
    if (reading->last_use && memcmp(reading->choice, choice, choice_bytes) == 0) {
      reading->last_use = ++meter->use_count;
      return reading;
    }
    if (reading->last_use < oldest->last_use)
      oldest = reading;
  }

  oldest->last_use = ++meter->use_count;
  memcpy(oldest->choice, choice, choice_bytes);
  if (context->options->measure && context->allowed &&
      !as_cost_is_barred(as_network_cost(net, choice))) {
    ask_caller(meter, oldest);
    *work += 150 * (int64_t)context->presolved.source_count;
  } else {
    oldest->peak_bytes = as_problem_profile(net->problem, choice, oldest->bytes_by_time);
    *work += 4 * ((int64_t)net->problem->usage_count + net->problem->time_count);
  }
  return oldest;
}

// The lifetimes follow one microbatch through all the stages. So at a point, a rank holds what
// lives there outside the loops on that rank, and what lives there of the running stage. To that a
// walk through the timetable adds what the rank's other turns have left behind, and what is on its
// way between ranks, which both ends hold. It adds the buffers of detached launches too.

#include "lib/cost/stage_memory.h"

#include "lib/cost/detached.h"

typedef struct {
  const AsMemory *memory;
  const AsSchedule *schedule;
  AsPipeline *pipeline;
  const AsRankBytes *fixed;
  int *firsts[2], *nexts[2]; // lists of the lifetimes that begin at a point, and that end there
  int done[2];               // the points up to which those have been counted
  int64_t *outside;          // by rank from 1, after what all ranks hold
  int64_t *inside;           // by stage
  const bool *counted;
} Sweep;

// What is known of a section beside the lifetimes.
typedef struct {
  int64_t left;   // that its stage holds of a microbatch after it
  int64_t others; // the most that its rank holds of anything else during it
  // Of the launches that it hosts: what they hold while in flight, what their copies add to that
  // for a moment, and the most that its rank then holds beside the section's own lifetimes.
  int64_t late, early, copied, at_copy;
} Extra;

static int64_t *find_sum(const Sweep *s, int lifetime) {
  const AsProgram *program = s->schedule->program;
  int stage = as_lifetime_stage(program, lifetime);
  bool is_value = lifetime < program->value_count;
  int op = is_value ? program->values[lifetime].producer : lifetime - program->value_count;
  if (op != AS_NONE && program->ops[op].loop.number && !(is_value && program->ops[op].carried))
    return &s->inside[stage];
  return &s->outside[as_stage_first_of_rank(s->pipeline, stage)];
}

// Counts the lifetimes that begin before `point` or, with `ends`, drops those that end before it.
static void advance(Sweep *s, bool ends, int point) {
  for (; s->done[ends] < point; s->done[ends]++)
    for (int i = s->firsts[ends][s->done[ends]]; i; i = s->nexts[ends][i - 1])
      *find_sum(s, i - 1) += (ends ? -1 : 1) * s->memory->lifetimes[i - 1].bytes;
}

typedef struct {
  int64_t bytes;
  int rank;
} Held;

static Held look(Sweep *s, int point, AsLoop loop) {
  advance(s, false, point + 1);
  advance(s, true, point);
  Held most = {-1};
  int first = loop.stage ? as_stage_rank(s->pipeline, loop.stage) : 0;
  for (int rank = first; rank < (loop.stage ? first + 1 : s->pipeline->rank_count); rank++) {
    int64_t bytes = s->fixed[rank].always + s->outside[0] + s->outside[1 + rank] +
                    (point == s->memory->point_count - 1 ? s->fixed[rank].at_step : 0) +
                    (loop.number ? s->inside[loop.stage] : 0);
    most = bytes > most.bytes ? (Held){bytes, rank} : most;
  }
  return most;
}

static int64_t count_bytes(const Sweep *s, int lifetime) {
  return s->counted[lifetime] ? s->memory->lifetimes[lifetime].bytes : 0;
}

// A late launch counts as packed and unpacked, so that its bucket makes no difference.
static void note_detached(const Sweep *s, Extra *extras) {
  const AsSchedule *schedule = s->schedule;
  const AsProgram *program = schedule->program;
  for (int index = 0; schedule->hosts && index < program->op_count; index++) {
    if (schedule->hosts[index] == AS_NONE)
      continue;
    Extra *extra = &extras[schedule->hosts[index]];
    const AsLaunch *launch = schedule->launches[schedule->leaders[index]];
    int operand = program->values[program->ops[index].operands[0]].base;
    int64_t sent = count_bytes(s, operand),
            result = count_bytes(s, program->ops[index].first_result);
    if (schedule->hosts[index] > schedule->op_sections[index]) {
      extra->late += sent;
      extra->copied += result;
    } else if (as_launch_is_early(schedule, launch)) {
      bool is_freed =
          s->memory->lifetimes[operand].last <= schedule->sections[launch->host].nest->last_gap;
      extra->early += count_bytes(s, program->value_count + index) +
                      (launch->staging.unpacks ? 0 : result) - (is_freed ? sent : 0);
      extra->copied = AS_MAX(extra->copied, is_freed ? sent : 0);
    }
  }
}

// Returns the section after the loop.
static int walk_loop(const Sweep *s, int first, Extra *extras, bool counts_sends) {
  AsArena arena = {0};
  const AsSection *sections = s->schedule->sections;
  int end;
  const int *actions = as_schedule_find_actions(s->schedule, first, &end, &arena);
  int64_t *held = AS_NEW(&arena, int64_t, s->pipeline->rank_count);
  int64_t *before = AS_NEW(&arena, int64_t, end),
          *latest = AS_NEW(&arena, int64_t, s->pipeline->stage_count + 1);
  AS_LIST(AsSend) *incoming = as_arena_alloc(&arena, (size_t)end, sizeof *incoming);
  for (int i = first; i < end; i++) {
    before[i] = latest[sections[i].loop.stage];
    latest[sections[i].loop.stage] = extras[i].left;
    held[as_stage_rank(s->pipeline, sections[i].loop.stage)] += extras[i].late;
    for (int j = 0; counts_sends && j < sections[i].sends.count; j++)
      if (sections[i].sends.items[j].to_section != AS_NONE)
        *AS_PUSH(&arena, &incoming[sections[i].sends.items[j].to_section]) =
            sections[i].sends.items[j];
  }
  const AsTimetable *timetable = as_pipeline_timetable(s->pipeline, sections[first].loop.trips);
  for (const AsTurn *turn = timetable->items; turn < timetable->items + timetable->count; turn++) {
    int i = actions[turn->action];
    if (i == AS_NONE)
      continue;
    int rank = as_stage_rank(s->pipeline, sections[i].loop.stage);
    for (int j = 0; j < incoming[i].count; j++) {
      held[as_stage_rank(s->pipeline, incoming[i].items[j].from_stage)] -=
          incoming[i].items[j].bytes;
      held[rank] -= incoming[i].items[j].bytes;
    }
    for (int j = 0; counts_sends && j < sections[i].sends.count; j++) {
      const AsSend *send = &sections[i].sends.items[j];
      int64_t bytes = send->to_section == AS_NONE ? 0 : send->bytes;
      held[rank] += bytes;
      held[as_stage_rank(s->pipeline, send->to_stage)] += bytes;
    }
    Extra *extra = &extras[i];
    bool is_forward = sections[i].loop.action == AS_DO_FORWARD;
    bool is_last = turn->trip == sections[i].loop.trips - 1;
    extra->others = AS_MAX(extra->others, held[rank] - before[i]);
    if (is_forward ? turn->trip == 0 : is_last)
      extra->at_copy = held[rank] - before[i] + extra->copied + extra->early;
    held[rank] += extra->left - before[i] + (is_last ? extra->early : 0) -
                  (turn->trip == 0 ? extra->late : 0);
  }
  as_arena_release(&arena);
  return end;
}

static void list_lifetimes(Sweep *s, const bool *counted, AsArena *arena) {
  int count = s->schedule->program->value_count + s->schedule->program->op_count;
  for (int ends = 0; ends < 2; ends++) {
    s->firsts[ends] = AS_NEW(arena, int, s->memory->point_count);
    s->nexts[ends] = AS_NEW(arena, int, count);
    for (int i = 0; i < count; i++) {
      const AsLifetime *lifetime = &s->memory->lifetimes[i];
      int *first = &s->firsts[ends][ends ? lifetime->last : lifetime->first];
      s->nexts[ends][i] = *first;
      *first = counted[i] ? i + 1 : *first;
    }
  }
}

static void keep_larger(AsStageProfile *profile, int point, Held held) {
  if (held.bytes > profile->bytes[point]) {
    profile->bytes[point] = held.bytes;
    profile->ranks[point] = held.rank;
  }
}

AsStageProfile as_stage_profile(const AsMemory *memory, const bool *counted,
                                const AsRankBytes *fixed, bool counts_sends) {
  AsArena arena = {0};
  const AsSchedule *schedule = memory->schedule;
  AsPipeline *pipeline = schedule->program->pipeline;
  Sweep s = {memory,
             schedule,
             pipeline,
             fixed,
             .outside = AS_NEW(&arena, int64_t, pipeline->rank_count + 1),
             .inside = AS_NEW(&arena, int64_t, pipeline->stage_count + 1),
             .counted = counted};
  list_lifetimes(&s, counted, &arena);
  AsStageProfile profile = {AS_NEW(memory->arena, int64_t, memory->point_count + 1),
                            AS_NEW(memory->arena, int, memory->point_count)};
  keep_larger(&profile, 0, look(&s, 0, (AsLoop){0}));
  // Neighbouring sections share a gap, so point p of section i is at p + i.
  Held *held = AS_NEW(&arena, Held, memory->point_count + schedule->section_count);
  Extra *extras = AS_NEW(&arena, Extra, schedule->section_count);
  note_detached(&s, extras);
  for (int i = 0; i < schedule->section_count; i++) {
    const AsSection *section = &schedule->sections[i];
    for (int point = section->first_gap; point <= section->last_gap; point++)
      held[point + i] = look(&s, point, section->loop);
    extras[i].left = s.inside[section->loop.stage];
    for (int j = s.firsts[true][section->last_gap]; j; j = s.nexts[true][j - 1])
      extras[i].left -= find_sum(&s, j - 1) == &s.inside[section->loop.stage]
                            ? memory->lifetimes[j - 1].bytes
                            : 0;
  }
  keep_larger(&profile, memory->point_count - 1, look(&s, memory->point_count - 1, (AsLoop){0}));
  for (int i = 0; i < schedule->section_count;)
    i = schedule->sections[i].loop.number ? walk_loop(&s, i, extras, counts_sends) : i + 1;
  for (int i = 0; i < schedule->section_count; i++) {
    const AsSection *section = &schedule->sections[i];
    int copy = section->loop.action == AS_DO_FORWARD ? section->first_gap : section->last_gap;
    for (int point = section->first_gap; point <= section->last_gap; point++) {
      int64_t more = AS_MAX(extras[i].others, point == copy ? extras[i].at_copy : 0);
      keep_larger(&profile, point, (Held){held[point + i].bytes + more, held[point + i].rank});
    }
  }
  as_arena_release(&arena);
  return profile;
}

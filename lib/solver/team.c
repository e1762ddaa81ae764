// Searches against the clock on several threads. Each member has a whole search of its own, with
// its own seed and its own balance of sweeping and rounding, and they meet only to blend their best
// choices. Every second member keeps apart and starts afresh at growing intervals, since the large
// decisions of a plan are made early and local moves seldom undo them.

#include "lib/solver/stages.h"

#include <sched.h>
#include <string.h>

enum { MAX_MEMBERS = 16, MEETING_ROUNDS = 8, FIRST_LIFE_ROUNDS = 64 };

// Members beyond the first are added only while their searches fit in this much memory.
#define TEAM_BYTES 4e9

typedef struct {
  AsSolveContext *context;
  pthread_mutex_t meeting; // guards the rest
  AsCandidate best;
  double bound;
  bool finished;
} Team;

typedef struct {
  Team *team;
  pthread_t thread;
  int index;
  bool started;
} Member;

// Hands in the best choice and bound of `search`, and with `listen` takes up the team's. Returns
// false if the team has finished.
static bool meet(Team *team, AsSearch *search, bool listen, bool finished) {
  size_t bytes = search->net->node_count * sizeof(int32_t);
  pthread_mutex_lock(&team->meeting);
  memcpy(search->trial, team->best.choice, bytes);
  if (as_candidate_beats(&search->best, &team->best, search->limit_bytes)) {
    memcpy(team->best.choice, search->best.choice, bytes);
    team->best.cost = search->best.cost;
    team->best.peak_bytes = search->best.peak_bytes;
  }
  search->bound = team->bound = AS_MAX(team->bound, search->bound);
  finished = team->finished |= finished;
  pthread_mutex_unlock(&team->meeting);
  if (listen && !finished) {
    as_search_blend(search, search->best.choice, search->trial);
    as_search_offer(search, search->trial);
  }
  return !finished;
}

// Returns false if more rounds would be of no use.
static bool advance(AsSearch *search, int sweep_count) {
  for (int round = 0; round < MEETING_ROUNDS; round++) {
    as_search_sweep(search, sweep_count);
    if (as_search_is_close(search) || as_search_is_hopeless(search) || as_search_is_late(search))
      return false;
    as_search_round(search, round % 4 == 3);
    for (int i = 0; i < 4 && !as_search_is_close(search); i++)
      as_search_improve(search);
  }
  return !as_search_is_close(search);
}

// Returns false if the team finished within `round_count` rounds.
static bool take_part(Team *team, AsSearch *search, int64_t round_count, int sweep_count,
                      bool listen) {
  bool going = true;
  for (int64_t round = 0; going && round < round_count; round += MEETING_ROUNDS)
    going = meet(team, search, listen, !advance(search, sweep_count));
  return going;
}

static void *run_member(void *argument) {
  static const int sweep_counts[] = {8, 16, 2, 48, 4};
  const Member *member = argument;
  Team *team = member->team;
  bool going = true, stays = member->index % 2 == 0;
  int64_t life_rounds = stays ? INT64_MAX / 2 : FIRST_LIFE_ROUNDS;
  for (int life = 0; going; life++, life_rounds += life_rounds / 4) {
    int sweep_count = sweep_counts[(member->index + life) % AS_COUNT(sweep_counts)];
    AsSearch search;
    as_search_init(&search, team->context, NULL, team->context->net.problem->limit_bytes,
                   (uint64_t)life * MAX_MEMBERS + member->index);
    if (life % 2)
      as_search_start_tied(&search);
    going = take_part(team, &search, life_rounds, sweep_count, stays) &&
            meet(team, &search, true, false) && meet(team, &search, false, false);
    as_arena_release(&search.arena);
  }
  return NULL;
}

static int count_cores(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static int count_members(const AsSolveContext *context) {
  const AsNetwork *net = &context->net;
  double bytes = 8.0 * (double)net->message_floats +
                 12.0 * (double)net->first_strategy[net->node_count] + 200.0 * net->node_count +
                 400.0 * net->problem->time_count;
  int wanted = context->options->thread_count > 0 ? context->options->thread_count : count_cores();
  return (int)AS_MIN(AS_MIN(wanted, MAX_MEMBERS), 1 + TEAM_BYTES / (bytes + 1));
}

void as_search_in_team(AsSearch *search) {
  Team team = {search->context, PTHREAD_MUTEX_INITIALIZER, search->best, search->bound};
  team.best.choice =
      as_arena_copy(&search->arena, search->best.choice, search->net->node_count, sizeof(int32_t));
  Member members[MAX_MEMBERS] = {0};
  for (int i = 1, count = count_members(search->context); i < count; i++) {
    members[i] = (Member){.team = &team, .index = i};
    // If a thread cannot start, the others carry on without it.
    members[i].started = pthread_create(&members[i].thread, NULL, run_member, &members[i]) == 0;
  }
  if (take_part(&team, search, FIRST_LIFE_ROUNDS / 2, 4, true) && !as_search_succeeded(search))
    as_search_squeeze(search);
  if (as_search_exhaust(search))
    meet(&team, search, false, true);
  else
    take_part(&team, search, INT64_MAX / 2, 4, true);
  for (int i = 1; i < MAX_MEMBERS; i++)
    if (members[i].started)
      pthread_join(members[i].thread, NULL);
  as_search_offer(search, team.best.choice);
  search->bound = AS_MAX(search->bound, team.bound);
}

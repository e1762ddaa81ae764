// Reads the IOPDDL format. The file is streamed, and each innermost array is replaced by an earlier
// equal one as it closes, so memory grows with the distinct arrays only. Keys may come in any
// order, so the arrays are checked against each other at the end. Times are renumbered by rank.

#include "lib/solver/iopddl.h"

#include "lib/solver/network.h"
#include "lib/support/json.h"
#include "lib/support/map.h"
#include "lib/support/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

// The lists of arrays come first.
typedef enum {
  INTERVALS,
  NODE_COSTS,
  USAGES,
  EDGE_NODES,
  EDGE_COSTS,
  LIMIT,
  NODES,
  EDGES,
  PROBLEM,
  ROOT,
  UNKNOWN
} Field;

enum { LIST_COUNT = LIMIT, MAX_ITEMS = 1 << 29, CHUNK_BYTES = 1 << 18 };
// yajl scans an unfinished token again with each chunk, which takes quadratic time.
enum { MAX_TOKEN_BYTES = 16 << 20 };

static const struct {
  const char *key, *path, *shape;
  Field parent;
} fields[] = {
    [INTERVALS] = {"intervals", "problem.nodes.intervals", "an array of arrays of numbers", NODES},
    [NODE_COSTS] = {"costs", "problem.nodes.costs", "an array of arrays of numbers", NODES},
    [USAGES] = {"usages", "problem.nodes.usages", "an array of arrays of numbers", NODES},
    [EDGE_NODES] = {"nodes", "problem.edges.nodes", "an array of arrays of numbers", EDGES},
    [EDGE_COSTS] = {"costs", "problem.edges.costs", "an array of arrays of numbers", EDGES},
    [LIMIT] = {"usage_limit", "problem.usage_limit", "a number", PROBLEM},
    [NODES] = {"nodes", "problem.nodes", "an object", PROBLEM},
    [EDGES] = {"edges", "problem.edges", "an object", PROBLEM},
    [PROBLEM] = {"problem", "problem", "an object", ROOT},
    [ROOT] = {"", "the file", "an object", UNKNOWN},
};

typedef struct {
  const int64_t *values;
  int count;
} Array;

typedef struct {
  const char *path;
  AsArena *arena, scratch;
  AsDiag *diag;
  Field object, field; // the innermost known object, and the value being read
  int depth;           // of arrays within a known field, or of anything within an unknown one
  bool seen[UNKNOWN];
  AS_LIST(Array) lists[LIST_COUNT];
  AS_LIST(int64_t) numbers;
  AsMap arrays;
  int64_t limit_bytes;
  size_t idle_bytes; // read since the last value began
  const char *complaint;
} Reader;

static int complain(Reader *r, const char *cause) {
  const char *path = fields[r->field].path;
  r->complaint =
      r->field < LIMIT && r->depth == 2
          ? as_arena_format(&r->scratch, "%s[%d] %s", path, r->lists[r->field].count, cause)
          : as_arena_format(&r->scratch, "%s %s", path, cause);
  return false;
}

static int on_other(void *context) {
  Reader *r = context;
  r->idle_bytes = 0;
  return r->field == UNKNOWN ||
         complain(r, r->depth == 2
                         ? "must hold only numbers"
                         : as_arena_format(&r->scratch, "must be %s", fields[r->field].shape));
}

static int on_null(void *context) {
  return ((Reader *)context)->field == LIMIT || on_other(context);
}

static int on_boolean(void *context, int value) {
  (void)value;
  return on_other(context);
}

static int on_string(void *context, const unsigned char *text, size_t length) {
  (void)text;
  (void)length;
  return on_other(context);
}

// Returns -1 unless the number is whole and not negative. Large ones saturate.
static int64_t parse_number(Reader *r, const char *text, size_t length) {
  uint64_t value = 0;
  size_t i = 0;
  for (; i < length && i < 19 && text[i] >= '0' && text[i] <= '9'; i++)
    value = 10 * value + (uint64_t)(text[i] - '0');
  if (i == length)
    return (int64_t)AS_MIN(value, (uint64_t)INT64_MAX);
  double real;
  as_number_parse(as_arena_string(&r->scratch, text, length), &real); // too large is infinite
  if (real >= 0x1p63)
    return INT64_MAX;
  return real >= 0 && real == (double)(int64_t)real ? (int64_t)real : -1;
}

static int on_number(void *context, const char *text, size_t length) {
  Reader *r = context;
  if (r->field != LIMIT && (r->field == UNKNOWN || r->depth != 2))
    return on_other(r);
  r->idle_bytes = 0;
  int64_t value = parse_number(r, text, length);
  if (value < 0)
    return complain(r, as_arena_format(&r->scratch, "holds %.*s, not a whole number from 0 up",
                                       (int)AS_MIN(length, 40), text));
  if (r->field == LIMIT)
    r->limit_bytes = value;
  else if (r->numbers.count < r->numbers.capacity)
    r->numbers.items[r->numbers.count++] = value;
  else if (r->numbers.count < MAX_ITEMS)
    *AS_PUSH(&r->scratch, &r->numbers) = value;
  else
    return complain(r, "is too long");
  return true;
}

static int on_key(void *context, const unsigned char *key, size_t length) {
  Reader *r = context;
  if (r->depth)
    return true;
  for (r->field = 0; r->field < UNKNOWN; r->field++)
    if (fields[r->field].parent == r->object && strlen(fields[r->field].key) == length &&
        memcmp(fields[r->field].key, key, length) == 0) {
      if (r->seen[r->field])
        return complain(r, "is given twice");
      return r->seen[r->field] = true;
    }
  return true;
}

static int descend(Reader *r) {
  r->idle_bytes = 0;
  if (++r->depth <= AS_JSON_MAX_DEPTH)
    return true;
  r->complaint = as_arena_format(&r->scratch, "nested more than %d deep", AS_JSON_MAX_DEPTH);
  return false;
}

static int on_open_object(void *context) {
  Reader *r = context;
  if (r->field < NODES)
    return on_other(r);
  if (r->field == UNKNOWN)
    return descend(r);
  r->object = r->field;
  return true;
}

static int on_close_object(void *context) {
  Reader *r = context;
  if (r->depth)
    r->depth--;
  else
    r->object = fields[r->object].parent;
  return true;
}

static int on_open_array(void *context) {
  Reader *r = context;
  if (r->field != UNKNOWN && (r->field >= LIMIT || r->depth == 2))
    return on_other(r);
  r->numbers.count = 0;
  return descend(r);
}

static int on_close_array(void *context) {
  Reader *r = context;
  if (--r->depth != 1 || r->field == UNKNOWN)
    return true;
  if (r->lists[r->field].count == MAX_ITEMS)
    return complain(r, "is too long");
  const int64_t *values = r->numbers.items;
  int count = r->numbers.count;
  if (r->field == INTERVALS || r->field == EDGE_NODES || !count)
    values = as_arena_copy(&r->scratch, values, count, sizeof *values);
  else
    values = as_map_insert(&r->arrays, r->arena, values, count * sizeof *values, NULL)->key;
  *AS_PUSH(&r->scratch, &r->lists[r->field]) = (Array){values, count};
  return true;
}

typedef struct {
  int64_t line, column;
} Position;

static void advance(Position *position, const unsigned char *text, size_t length) {
  const unsigned char *end = text + length, *newline;
  for (; (newline = memchr(text, '\n', end - text)); text = newline + 1)
    *position = (Position){position->line + 1, 0};
  position->column += end - text;
}

static bool parse_stream(Reader *r, FILE *stream) {
  static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                           .yajl_boolean = on_boolean,
                                           .yajl_number = on_number,
                                           .yajl_string = on_string,
                                           .yajl_start_map = on_open_object,
                                           .yajl_map_key = on_key,
                                           .yajl_end_map = on_close_object,
                                           .yajl_start_array = on_open_array,
                                           .yajl_end_array = on_close_array};
  yajl_handle parser = yajl_alloc(&callbacks, NULL, r);
  unsigned char *chunk = AS_NEW(&r->scratch, unsigned char, CHUNK_BYTES);
  Position position = {1, 0};
  yajl_status status = yajl_status_ok;
  while (status == yajl_status_ok && !feof(stream)) {
    size_t length = fread(chunk, 1, CHUNK_BYTES, stream);
    if (ferror(stream) || r->idle_bytes > MAX_TOKEN_BYTES) {
      as_diag_report(r->diag, AS_ERROR, r->path, "cannot read: %s",
                     ferror(stream) ? strerror(errno) : "a value is over the limit of 16 MiB");
      yajl_free(parser);
      return false;
    }
    r->idle_bytes += length;
    status = yajl_parse(parser, chunk, length);
    size_t used = status == yajl_status_ok ? length : yajl_get_bytes_consumed(parser);
    advance(&position, chunk, AS_MIN(used, length));
  }
  if (status == yajl_status_ok)
    status = yajl_complete_parse(parser);
  if (status != yajl_status_ok) {
    unsigned char *text = yajl_get_error(parser, 0, NULL, 0);
    const char *cause = r->complaint ? r->complaint : (const char *)text;
    const char *place = as_arena_format(&r->scratch, "%s:%" PRId64 ":%" PRId64, r->path,
                                        position.line, AS_MAX(position.column, 1));
    as_diag_report(r->diag, AS_ERROR, place, "%.*s", (int)strcspn(cause, "\n"), cause);
    if (position.line == 1 && chunk[0] == 0x1f && chunk[1] == 0x8b)
      as_diag_hint(r->diag, "the file is compressed; unpack it with gunzip");
    yajl_free_error(parser, text);
  }
  yajl_free(parser);
  return status == yajl_status_ok;
}

static bool check_lists(Reader *r) {
  for (Field field = 0; field < LIMIT; field++) {
    Field first = fields[field].parent == NODES ? INTERVALS : EDGE_NODES;
    if (!r->seen[field])
      return as_diag_error(r->diag, r->path, "%s is missing", fields[field].path);
    if (r->lists[field].count != r->lists[first].count)
      return as_diag_error(r->diag, r->path, "%s has %d entries, but %s has %d", fields[field].path,
                           r->lists[field].count, fields[first].path, r->lists[first].count);
  }
  return true;
}

static bool check_length(Reader *r, Field field, int index, int64_t expected) {
  int count = r->lists[field].items[index].count;
  return count == expected ||
         as_diag_error(r->diag, r->path, "%s[%d] has %d numbers, but needs %" PRId64,
                       fields[field].path, index, count, expected);
}

static int compare_times(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

static bool build_nodes(Reader *r, AsProblem *problem, AsProblemNode *nodes) {
  for (int n = 0; n < problem->node_count; n++) {
    Array costs = r->lists[NODE_COSTS].items[n];
    if (!costs.count)
      return as_diag_error(r->diag, r->path, "%s[%d] is empty, but a node needs a strategy",
                           fields[NODE_COSTS].path, n);
    if (!check_length(r, INTERVALS, n, 2) || !check_length(r, USAGES, n, costs.count))
      return false;
    nodes[n] = (AsProblemNode){costs.count, costs.values};
  }
  problem->nodes = nodes;
  return true;
}

static bool build_usages(Reader *r, AsProblem *problem) {
  int64_t *times = AS_NEW(&r->scratch, int64_t, 2 * problem->node_count);
  for (int i = 0; i < 2 * problem->node_count; i++)
    times[i] = r->lists[INTERVALS].items[i / 2].values[i % 2];
  qsort(times, 2 * (size_t)problem->node_count, sizeof *times, compare_times);
  for (int i = 0; i < 2 * problem->node_count; i++)
    if (!i || times[i] != times[problem->time_count - 1])
      times[problem->time_count++] = times[i];

  AsProblemUsage *usages = AS_NEW(r->arena, AsProblemUsage, problem->node_count);
  int64_t room = INT64_MAX / 4;
  for (int n = 0; n < problem->node_count; n++) {
    const int64_t *interval = r->lists[INTERVALS].items[n].values;
    Array bytes = r->lists[USAGES].items[n];
    if (interval[0] >= interval[1])
      continue;
    int64_t most = 0;
    for (int s = 0; s < bytes.count; s++)
      most = AS_MAX(most, bytes.values[s]);
    room -= most;
    if (room < 0)
      return as_diag_error(r->diag, r->path, "%s[%d] takes the sum of usages past 2^61",
                           fields[USAGES].path, n);
    const int64_t *start =
        bsearch(interval, times, problem->time_count, sizeof *times, compare_times);
    const int64_t *end =
        bsearch(interval + 1, times, problem->time_count, sizeof *times, compare_times);
    usages[problem->usage_count++] =
        (AsProblemUsage){n, (int)(start - times), (int)(end - times), bytes.values};
  }
  problem->usages = usages;
  return true;
}

// An edge from a node to itself costs its diagonal.
static void add_loop(Reader *r, AsProblemNode *node, const int64_t *table) {
  int64_t *costs = AS_NEW(r->arena, int64_t, node->strategy_count);
  for (int s = 0; s < node->strategy_count; s++)
    costs[s] = as_cost_add(node->costs[s], table[(size_t)s * node->strategy_count + s]);
  node->costs = costs;
}

static bool build_edges(Reader *r, AsProblem *problem, AsProblemNode *nodes) {
  AsProblemEdge *edges = AS_NEW(r->arena, AsProblemEdge, r->lists[EDGE_NODES].count);
  AsMap tables = {0};
  for (int e = 0; e < r->lists[EDGE_NODES].count; e++) {
    if (!check_length(r, EDGE_NODES, e, 2))
      return false;
    const int64_t *ends = r->lists[EDGE_NODES].items[e].values;
    if (AS_MAX(ends[0], ends[1]) >= problem->node_count)
      return as_diag_error(
          r->diag, r->path, "%s[%d] names node %" PRId64 ", but there are %d nodes",
          fields[EDGE_NODES].path, e, AS_MAX(ends[0], ends[1]), problem->node_count);
    AsCostTable table = {nodes[ends[0]].strategy_count, nodes[ends[1]].strategy_count,
                         r->lists[EDGE_COSTS].items[e].values};
    if (!check_length(r, EDGE_COSTS, e, (int64_t)table.row_count * table.column_count))
      return false;
    if (ends[0] == ends[1])
      add_loop(r, &nodes[ends[0]], table.costs);
    else
      edges[problem->edge_count++] =
          (AsProblemEdge){(int)ends[0], (int)ends[1],
                          as_map_insert(&tables, r->arena, &table, sizeof table, NULL)->key};
  }
  problem->edges = edges;
  return true;
}

bool as_iopddl_read(AsProblem *problem, const char *path, AsArena *arena, AsDiag *diag) {
  FILE *stream = fopen(path, "rb");
  if (!stream)
    return as_diag_error(diag, path, "cannot open: %s", strerror(errno));
  Reader r = {.path = path,
              .arena = arena,
              .diag = diag,
              .object = UNKNOWN,
              .field = ROOT,
              .limit_bytes = AS_NO_LIMIT};
  bool ok = parse_stream(&r, stream) && check_lists(&r);
  fclose(stream);
  if (ok) {
    *problem = (AsProblem){.node_count = r.lists[INTERVALS].count, .limit_bytes = r.limit_bytes};
    AsProblemNode *nodes = AS_NEW(arena, AsProblemNode, problem->node_count);
    ok = build_nodes(&r, problem, nodes) && build_usages(&r, problem) &&
         build_edges(&r, problem, nodes);
  }
  as_arena_release(&r.scratch);
  return ok;
}

// Writes the IOPDDL format. Tables are spelled out by strategy. A node's first usage is its own;
// each further one is a node of no cost, with an edge that forbids it any other strategy than its
// owner's.

#include "lib/solver/iopddl.h"

#include "lib/solver/network.h"

#include <inttypes.h>

typedef struct {
  const AsProblem *problem;
  FILE *stream;
  const AsProblemUsage **usages; // by written node; NULL for none
  int node_count;
} Writer;

// Files hold up to billions of numbers, and this is several times faster than fprintf.
static void write_number(FILE *stream, int64_t value, bool after_comma) {
  char text[24], *start = text + sizeof text;
  do
    *--start = (char)('0' + value % 10);
  while (value /= 10);
  if (after_comma)
    *--start = ',';
  fwrite(start, 1, text + sizeof text - start, stream);
}

// Writes zeros if `values` is NULL.
static void write_array(FILE *stream, const int64_t *values, int count, bool after_comma) {
  fputs(after_comma ? ",[" : "[", stream);
  for (int i = 0; i < count; i++)
    write_number(stream, values ? AS_MIN(values[i], AS_FORBIDDEN) : 0, i > 0);
  fputc(']', stream);
}

static int strategy_count(const Writer *w, int node) {
  return w->problem->nodes[node < w->problem->node_count ? node : w->usages[node]->node]
      .strategy_count;
}

static void write_nodes(const Writer *w) {
  fputs("\"nodes\":{\"intervals\":[", w->stream);
  for (int n = 0; n < w->node_count; n++) {
    const AsProblemUsage *usage = w->usages[n];
    write_array(w->stream, usage ? (int64_t[]){usage->start, usage->end} : NULL, 2, n > 0);
  }
  fputs("],\n\"costs\":[", w->stream);
  for (int n = 0; n < w->node_count; n++)
    write_array(w->stream, n < w->problem->node_count ? w->problem->nodes[n].costs : NULL,
                strategy_count(w, n), n > 0);
  fputs("],\n\"usages\":[", w->stream);
  for (int n = 0; n < w->node_count; n++)
    write_array(w->stream, w->usages[n] ? w->usages[n]->bytes : NULL, strategy_count(w, n), n > 0);
  fputs("]}", w->stream);
}

// A NULL edge allows only equal strategies.
static void write_table(FILE *stream, const AsProblemEdge *edge, int rows, int columns,
                        bool after_comma) {
  fputs(after_comma ? ",[" : "[", stream);
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < columns; j++) {
      int64_t cost = edge ? as_edge_cost(edge, i, j) : (i != j) * AS_FORBIDDEN;
      write_number(stream, AS_MIN(cost, AS_FORBIDDEN), i || j);
    }
  fputc(']', stream);
}

static void write_edges(const Writer *w) {
  const AsProblem *problem = w->problem;
  const AsProblemEdge *edges = problem->edges;
  int written = 0;
  fputs("\"edges\":{\"nodes\":[", w->stream);
  for (int e = 0; e < problem->edge_count; e++)
    write_array(w->stream, (int64_t[]){edges[e].from, edges[e].to}, 2, written++);
  for (int n = problem->node_count; n < w->node_count; n++)
    write_array(w->stream, (int64_t[]){w->usages[n]->node, n}, 2, written++);
  written = 0;
  fputs("],\n\"costs\":[", w->stream);
  for (int e = 0; e < problem->edge_count; e++)
    write_table(w->stream, &edges[e], strategy_count(w, edges[e].from),
                strategy_count(w, edges[e].to), written++);
  for (int n = problem->node_count; n < w->node_count; n++)
    write_table(w->stream, NULL, strategy_count(w, n), strategy_count(w, n), written++);
  fputs("]}", w->stream);
}

static void write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  for (; *text; text++)
    if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
      fprintf(stream, "\\u%04x", *text);
    else
      fputc(*text, stream);
  fputc('"', stream);
}

void as_iopddl_write(const AsProblem *problem, const char *name, FILE *stream) {
  AsArena arena = {0};
  Writer w = {problem, stream,
              AS_NEW(&arena, const AsProblemUsage *, problem->node_count + problem->usage_count),
              problem->node_count};
  for (int u = 0; u < problem->usage_count; u++) {
    const AsProblemUsage *usage = &problem->usages[u];
    if (usage->start < usage->end)
      w.usages[w.usages[usage->node] ? w.node_count++ : usage->node] = usage;
  }

  fputs("{\"problem\":{\"name\":", stream);
  write_string(stream, name);
  fputs(",\n", stream);
  write_nodes(&w);
  fputs(",\n", stream);
  write_edges(&w);
  if (problem->limit_bytes != AS_NO_LIMIT)
    fprintf(stream, ",\n\"usage_limit\":%" PRId64, problem->limit_bytes);
  fputs("}}\n", stream);
  as_arena_release(&arena);
}

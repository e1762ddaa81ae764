// A segment tree over the changes in memory from one time to the next. A change only marks its
// ancestors stale, so a batch of changes costs at most one pass over the tree.

#include "lib/support/peak_tree.h"

typedef struct AsPeakNode {
  int64_t change; // from before the node's times to the last of them
  int64_t rise;   // from before the node's times to the fullest of them
  bool stale;
} Node;

AsPeakTree as_peak_tree_create(int time_count, AsArena *arena) {
  int leaf_count = 1;
  while (leaf_count <= time_count)
    leaf_count *= 2;
  return (AsPeakTree){time_count, leaf_count, AS_NEW(arena, Node, 2 * (size_t)leaf_count)};
}

static void change_at(AsPeakTree *tree, int time, int64_t bytes) {
  Node *leaf = &tree->nodes[tree->leaf_count + time];
  leaf->rise = leaf->change += bytes;
  for (int i = (tree->leaf_count + time) / 2; i && !tree->nodes[i].stale; i /= 2)
    tree->nodes[i].stale = true;
}

void as_peak_tree_set(AsPeakTree *tree, const int64_t *bytes_by_time) {
  int64_t before = 0;
  for (int t = 0; t <= tree->time_count; t++) {
    int64_t now = t < tree->time_count ? bytes_by_time[t] : 0;
    int64_t difference = now - before - tree->nodes[tree->leaf_count + t].change;
    if (difference)
      change_at(tree, t, difference);
    before = now;
  }
}

void as_peak_tree_add(AsPeakTree *tree, int start, int end, int64_t bytes) {
  change_at(tree, start, bytes);
  change_at(tree, end, -bytes);
}

void as_peak_tree_clip(AsPeakTree *tree, int64_t ceiling) {
  int64_t bytes = 0;
  for (int t = 0; t < tree->time_count; t++) {
    bytes += tree->nodes[tree->leaf_count + t].change;
    if (bytes > ceiling) {
      as_peak_tree_add(tree, t, t + 1, ceiling - bytes);
      bytes = ceiling;
    }
  }
}

static void refresh(Node *nodes, int i) {
  Node *left = &nodes[2 * i], *right = left + 1;
  if (left->stale)
    refresh(nodes, 2 * i);
  if (right->stale)
    refresh(nodes, 2 * i + 1);
  nodes[i] =
      (Node){left->change + right->change, AS_MAX(left->rise, left->change + right->rise), false};
}

int64_t as_peak_tree_peak(AsPeakTree *tree) {
  if (tree->nodes[1].stale)
    refresh(tree->nodes, 1);
  return tree->nodes[1].rise;
}

int as_peak_tree_peak_time(AsPeakTree *tree) {
  as_peak_tree_peak(tree);
  int i = 1;
  while (i < tree->leaf_count)
    i = 2 * i + (tree->nodes[2 * i].rise != tree->nodes[i].rise);
  return i - tree->leaf_count;
}

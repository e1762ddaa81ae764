// A seeded generator (SplitMix64) that gives the same numbers on every machine.

#pragma once

#include <stdint.h>

static inline uint64_t as_random_next(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

// Returns a number in [0, count).
static inline int as_random_below(uint64_t *state, int count) {
  return (int)((as_random_next(state) >> 32) * (uint64_t)count >> 32);
}

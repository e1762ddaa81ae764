// Names of optimizers, and what PyTorch cannot check: modifiers, sums and empty shards.

#include "lib/cost/optimizer.h"
#include "test/unit/suite.h"

#include <string.h>

static int64_t state(const char *names, AsDtype dtype, int rank, const int64_t *sizes) {
  AsDiag diag = {0};
  AsOptimizers optimizers;
  bool ok = as_optimizers_parse(&optimizers, names, NULL, &diag);
  as_diag_release(&diag);
  return ok ? as_optimizers_state_bytes(&optimizers, dtype, rank, sizes) : -1;
}

static int64_t matrix(const char *names, AsDtype dtype, int64_t rows, int64_t columns) {
  return state(names, dtype, 2, (int64_t[]){rows, columns});
}

static void counts_state(void) {
  CU_ASSERT_EQUAL(matrix("none", AS_F32, 5, 7), 0);
  CU_ASSERT_EQUAL(matrix("AdamW", AS_BF16, 5, 7), 2 * 35 * 2 + 4);
  CU_ASSERT_EQUAL(matrix("rowwise_adagrad", AS_F32, 5, 7), 5 * 4);
  CU_ASSERT_EQUAL(state("rowwise_adagrad", AS_F32, 0, NULL), 4);
  CU_ASSERT_EQUAL(matrix("adafactor", AS_F32, 5, 7), (5 + 7) * 4 + 4);
  CU_ASSERT_EQUAL(as_optimizers_state_bytes(&(AsOptimizers){0}, AS_F32, 1, (int64_t[]){9}), 0);
}

static void adds_several_optimizers(void) {
  CU_ASSERT_EQUAL(matrix("momentum+rowwise_adagrad", AS_F32, 5, 7), 35 * 4 + 5 * 4);
  CU_ASSERT_EQUAL(matrix("adam+adam", AS_F32, 5, 7), 2 * (2 * 35 * 4 + 4));
}

static void widens_only_narrow_parameters(void) {
  CU_ASSERT_EQUAL(matrix("adam+fp32", AS_BF16, 5, 7), 2 * 35 * 4 + 4);
  CU_ASSERT_EQUAL(matrix("MASTER+adam", AS_F16, 5, 7), 3 * 35 * 4 + 4);
  CU_ASSERT_EQUAL(matrix("sgd+momentum+master", AS_BF16, 5, 7), 2 * 35 * 4);
  CU_ASSERT_EQUAL(matrix("adam+master", AS_F32, 5, 7), 2 * 35 * 4 + 4);
  CU_ASSERT_EQUAL(matrix("adam+fp32", AS_F64, 5, 7), 2 * 35 * 8 + 4);
}

static void handles_empty_and_huge_shards(void) {
  const int64_t huge = INT64_C(1) << 40;
  CU_ASSERT_EQUAL(matrix("adam+master", AS_BF16, 0, 7), 4);
  CU_ASSERT_EQUAL(state("adam", AS_F32, 3, (int64_t[]){huge, huge, 0}), 4);
  CU_ASSERT_EQUAL(matrix("momentum", AS_F32, huge, 8), huge * 32);
}

static int64_t summed(const char *text, int dim) {
  AsDiag diag = {0};
  AsOptimizers optimizers;
  CU_ASSERT(as_optimizers_parse(&optimizers, text, NULL, &diag));
  return as_optimizers_summed_bytes(&optimizers, 3, (int64_t[]){2, 5, 7}, dim);
}

static void counts_the_statistics_that_a_split_must_reduce(void) {
  CU_ASSERT_EQUAL(summed("adam", 1), 0);
  CU_ASSERT_EQUAL(summed("rowwise_adagrad", 0), 0);
  CU_ASSERT_EQUAL(summed("rowwise_adagrad", 2), 2 * 4);
  CU_ASSERT_EQUAL(summed("adafactor", 0), 0);
  CU_ASSERT_EQUAL(summed("adafactor", 1), 2 * 7 * 4);
  CU_ASSERT_EQUAL(summed("adafactor", 2), 2 * 5 * 4);
}

static void refuses_bad_names(void) {
  static const char *const texts[] = {
      "",      "ada",    "adamx",       "adam+",
      "+adam", "master", "fp32+master", "sgd+sgd+sgd+sgd+sgd+sgd+sgd+sgd+sgd"};
  for (int i = 0; i < AS_COUNT(texts); i++)
    CU_ASSERT_EQUAL(matrix(texts[i], AS_F32, 5, 7), -1);
}

static void lists_the_known_names(void) {
  AsDiag diag = {0};
  CU_ASSERT_FALSE(as_optimizers_parse(&(AsOptimizers){0}, "adam+lion", "--optimizer", &diag));
  CU_ASSERT_STRING_EQUAL(diag.messages.items[0].text, "unknown optimizer 'lion'");
  CU_ASSERT_PTR_NOT_NULL(strstr(diag.messages.items[0].hint, "rowwise_adagrad, adafactor"));
  as_diag_release(&diag);
}

SUITE(CASE(counts_state), CASE(adds_several_optimizers), CASE(widens_only_narrow_parameters),
      CASE(handles_empty_and_huge_shards), CASE(counts_the_statistics_that_a_split_must_reduce),
      CASE(refuses_bad_names), CASE(lists_the_known_names))

// Sizes and numbers, read and written.

#include "lib/support/units.h"
#include "test/unit/suite.h"

// Returns -1 for text that is refused.
static int64_t parsed(const char *text) {
  int64_t bytes = -1;
  return as_bytes_parse(text, &bytes) ? bytes : -1;
}

static void reads_sizes(void) {
  CU_ASSERT_EQUAL(parsed("40GiB"), 42949672960);
  CU_ASSERT_EQUAL(parsed("80GB"), 80000000000);
  CU_ASSERT_EQUAL(parsed("80gb"), 80000000000);
  CU_ASSERT_EQUAL(parsed(" 2.5 MiB "), 2621440);
  CU_ASSERT_EQUAL(parsed(".5KIB"), 512);
  CU_ASSERT_EQUAL(parsed("0.3GB"), 300000000);
  CU_ASSERT_EQUAL(parsed("3G"), 3221225472);
  CU_ASSERT_EQUAL(parsed("1TB"), 1000000000000);
  CU_ASSERT_EQUAL(parsed("7.5 EiB"), INT64_C(15) << 59);
  CU_ASSERT_EQUAL(parsed("2\u00a0KiB"), 2048);
  CU_ASSERT_EQUAL(parsed("17 bytes"), 17);
  CU_ASSERT_EQUAL(parsed("17"), 17);
  CU_ASSERT_EQUAL(parsed("17.0 B"), 17);
  CU_ASSERT_EQUAL(parsed("9223372036854775807"), INT64_MAX);
}

static void refuses_other_text(void) {
  static const char *const texts[] = {
      "",         "GiB",   ".",   "0",     "0GiB",    "-1GiB",   "+1GiB",
      "0.0001KB", "1.5",   "1e9", "0x10",  "nan",     "inf",     "4 iB",
      "4GiBs",    "4 G B", "4XB", "1,5GB", "1.2.3GB", "8192PiB", "9223372036854775808"};
  for (int i = 0; i < AS_COUNT(texts); i++)
    CU_ASSERT_EQUAL(parsed(texts[i]), -1);
}

// Returns -1 for text that is refused.
static double seconds_of(const char *text) {
  double seconds;
  return as_seconds_parse(text, &seconds) ? seconds : -1;
}

static void reads_times(void) {
  CU_ASSERT_EQUAL(seconds_of("2.5"), 2.5);
  CU_ASSERT_EQUAL(seconds_of("10s"), 10);
  CU_ASSERT_EQUAL(seconds_of("10 Seconds"), 10);
  CU_ASSERT_EQUAL(seconds_of("500 ms"), 0.5);
  CU_ASSERT_EQUAL(seconds_of("2m"), 120);
  CU_ASSERT_EQUAL(seconds_of("1.5 mins"), 90);
  CU_ASSERT_EQUAL(seconds_of("1h"), 3600);
  CU_ASSERT_EQUAL(seconds_of("1\u00a0\u00b5s"), 1e-6);
  static const char *const refused[] = {"", "s", "0s", "-1", "1m30s", "1,5s", "2 GiB", "1e308h"};
  for (int i = 0; i < AS_COUNT(refused); i++)
    CU_ASSERT_EQUAL(seconds_of(refused[i]), -1);
}

static void writes_sizes(void) {
  AsArena arena = {0};
  CU_ASSERT_STRING_EQUAL(as_bytes_format(0, &arena), "0 B");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(1023, &arena), "1023 B");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(1024, &arena), "1.0 KiB");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(1048575, &arena), "1.0 MiB");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(16320875725, &arena), "15.2 GiB");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(-1536, &arena), "-1.5 KiB");
  CU_ASSERT_STRING_EQUAL(as_bytes_format(INT64_MAX, &arena), "8.0 EiB");
  as_arena_release(&arena);
}

static void numbers_survive_printing(void) {
  AsArena arena = {0};
  CU_ASSERT_STRING_EQUAL(as_number_format(0.78, &arena), "0.78");
  double value = 0, sum = 0.1 + 0.2;
  CU_ASSERT(as_number_parse(as_number_format(sum, &arena), &value) && value == sum);
  CU_ASSERT_PTR_NULL(as_number_parse("NaN", &value));
  CU_ASSERT_PTR_NULL(as_number_parse("fast", &value));
  as_arena_release(&arena);
}

SUITE(CASE(reads_sizes), CASE(refuses_other_text), CASE(reads_times), CASE(writes_sizes),
      CASE(numbers_survive_printing))

// The `main` of a unit test file: SUITE(CASE(first), CASE(second)).

#pragma once

#include <CUnit/Basic.h>

static inline int run_suite(const char *name, CU_TestInfo *cases) {
  CU_SuiteInfo suites[] = {{.pName = name, .pTests = cases}, CU_SUITE_INFO_NULL};
  if (CU_initialize_registry() != CUE_SUCCESS || CU_register_suites(suites) != CUE_SUCCESS)
    return 1;
  CU_basic_set_mode(CU_BRM_VERBOSE);
  CU_basic_run_tests();
  unsigned failures = CU_get_number_of_failures();
  CU_cleanup_registry();
  return failures != 0;
}

#define CASE(function) {#function, function}
#define SUITE(...)                                                                                 \
  int main(void) {                                                                                 \
    CU_TestInfo cases[] = {__VA_ARGS__, CU_TEST_INFO_NULL};                                        \
    return run_suite(__FILE__, cases);                                                             \
  }

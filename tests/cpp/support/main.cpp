#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // Property tests repeat exactly, unless the caller names another seed.
  setenv("RC_PARAMS", "seed=1 max_success=100", 0);  // NOLINT(concurrency-mt-unsafe): no thread has started
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

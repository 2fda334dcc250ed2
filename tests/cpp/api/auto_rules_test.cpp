#include "api/auto_rules.h"

#include "support/helpers.h"

namespace shoal {
namespace {

TEST(AutoRules, OnlyALongRunTakesTheFasterPrecision) {
  for (const std::uint64_t rows : {999'999, 1'000'000}) {
    const AutoFacts facts{.fields = 2,
                          .single_ids = 2,
                          .train_rows = rows,
                          .valid_rows = 10'000,
                          .rare_valid_rows = 1000,
                          .batch_size = 512};
    for (const FlagValues& flags : auto_candidates(facts)) {
      TrainOptions options;
      apply_flags(flags, options);
      EXPECT_EQ(options.precision, rows < 1'000'000 ? Precision::kFp32 : Precision::kAuto);
    }
  }
}

}  // namespace
}  // namespace shoal

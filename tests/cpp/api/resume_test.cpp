#include "shoal/shoal.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// Cancels the run once it has ended an epoch.
class CancelAfterEpoch final : public Callback {
 public:
  void on_epoch_end(const EpochRecord& /*record*/) override { has_waited_ = true; }
  Context context() {
    return {.cancelled = [this] { return has_waited_; }};
  }

 private:
  bool has_waited_ = false;
};

TEST(Resume, ACancelledRunGoesOnToTheModelOfAWholeOne) {
  const Scratch folder;
  const std::string rows = folder / "rows.csv";
  synth({.rows = 2000, .out = rows});
  for (const Strategy sparse : {Strategy::kAllReduce, Strategy::kSharded}) {
    TrainOptions options{.data = {rows},
                         .model = {.hidden = {8}, .dropout = 0.1},
                         .loop = {.epochs = 4, .batch_size = 64, .keep_best = false},
                         .resources = {.threads = 2},
                         .strategy = {.sparse = sparse}};
    const TrainResult whole = train(options);

    options.out = folder / std::to_string(static_cast<int>(sparse));
    options.checkpoints.every = 5;
    options.resume = true;
    CancelAfterEpoch impatient;
    EXPECT_THROW(train(options, {&impatient}, impatient.context()), Interrupted);
    const TrainResult resumed = train(options);
    EXPECT_THAT(resumed.report.resumed_at, testing::Optional(testing::Lt(whole.report.steps)));
    EXPECT_EQ(resumed.model.predict({rows}), whole.model.predict({rows}));
  }
}

}  // namespace
}  // namespace shoal

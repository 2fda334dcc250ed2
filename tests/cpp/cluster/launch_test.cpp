#include "cluster/launch.h"

#include <map>

#include "support/helpers.h"

namespace shoal {
namespace {

using Variables = std::map<std::string, std::string>;

/// `changes` override the variables of rank 1 of 4.
std::optional<Launch> launch_with(Variables changes) {
  changes.insert(
      {{"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}, {"WORLD_SIZE", "4"}, {"RANK", "1"}, {"SHOAL_SECRET", "s"}});
  return Launch::from([&](const char* name) { return changes.contains(name) ? changes[name].c_str() : nullptr; });
}

TEST(Launch, NeedsAMasterAddressAndSeveralRanks) {
  EXPECT_FALSE(launch_with({{"MASTER_ADDR", ""}}));
  EXPECT_FALSE(launch_with({{"WORLD_SIZE", "1"}}));
  EXPECT_FALSE(launch_with({{"WORLD_SIZE", ""}}));
  EXPECT_EQ(
      launch_with({{"WORLD_SIZE", ""}, {"SLURM_STEP_NUM_TASKS", "3"}, {"SLURM_PROCID", "2"}}).value_or(Launch()).rank,
      2);
}

TEST(Launch, AvoidsTorchrunsPort) {
  const auto port = [](const Variables& changes) { return launch_with(changes).value_or(Launch()).port; };
  EXPECT_EQ(port({}), 29500);
  EXPECT_EQ(port({{"TORCHELASTIC_RUN_ID", "x"}}), 29501);
  EXPECT_EQ(port({{"TORCHELASTIC_RUN_ID", "x"}, {"SHOAL_PORT", "7"}}), 7);
}

TEST(Launch, NamesAWrongVariable) {
  for (const Variables::value_type& wrong :
       Variables{{"RANK", "4"}, {"WORLD_SIZE", "2x"}, {"MASTER_PORT", ""}, {"SHOAL_SECRET", ""}})
    EXPECT_THAT(message_of([&] { launch_with({wrong}); }), HasSubstr(wrong.first));
}

}  // namespace
}  // namespace shoal

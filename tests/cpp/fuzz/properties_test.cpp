#include <rapidcheck.h>

#include "support/helpers.h"
#include "targets.h"

namespace shoal::fuzz {
namespace {

class Parser : public testing::TestWithParam<Target> {};

INSTANTIATE_TEST_SUITE_P(Each, Parser, testing::ValuesIn(all_targets()),
                         [](const auto& each) { return std::string(each.param.name); });

TEST_P(Parser, AcceptsItsSeeds) {
  for (const std::string& input : GetParam().seeds()) EXPECT_TRUE(GetParam()(input)) << input;
}

TEST_P(Parser, ReadsOrRefusesThemWithAnyEdits) {
  const std::vector<std::string> seeds = GetParam().seeds();
  std::array<int, 2> outcomes{};
  EXPECT_TRUE(rc::check([&] {
    for (std::string input : seeds) {
      const auto place = [&] { return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, input.size() + 1)); };
      for (int edits = *rc::gen::inRange(1, 4); edits > 0; --edits) {
        const std::string copied = input.substr(place(), *rc::gen::inRange<std::size_t>(0, 9));
        const std::string added =
            *rc::gen::arbitrary<bool>() ? copied : std::string(1, *rc::gen::resize(100, rc::gen::arbitrary<char>()));
        input.replace(place(), *rc::gen::element<std::size_t>(0, added.size(), 5), added);
      }
      ++outcomes.at(GetParam()(input) ? 1 : 0);
    }
  }));
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(0)));
}

}  // namespace
}  // namespace shoal::fuzz

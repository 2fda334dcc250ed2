#include "api/auto_rules.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/range.h"

namespace shoal {
namespace {

constexpr std::size_t kMostColumnsWithKnots = 256;
constexpr std::size_t kMostColumnsWithStatistics = 256;
constexpr std::size_t kMostPairs = 66;
/// A pair may have a key for each row, and the model stores them all.
constexpr std::uint64_t kMostPairKeys = 4'000'000;
constexpr std::uint64_t kMostRowsForDeepLayers = 50'000;
/// A shorter run would gain too little time from bf16 to give up the last digits of fp32.
constexpr std::uint64_t kLeastRowsForBf16 = 1'000'000;
constexpr double kLeastRareRowsForPairs = 500;
constexpr double kLeastRareRowsToCompare = 50;
constexpr std::uint64_t kValidationsInEpoch = 4;
/// A run waits about so many steps for a better model, but for no fewer and no more validations than these.
constexpr std::uint64_t kPatientSteps = 400;
constexpr std::uint64_t kLeastPatience = 3;
constexpr std::uint64_t kMostPatience = 6;

/// Returns whether the validation rows can tell models apart that differ little.
bool can_compare(const AutoFacts& facts) {
  return !facts.is_progressive && std::min(facts.train_rows, facts.valid_rows) >= kLeastTrialRows &&
         facts.rare_valid_rows >= kLeastRareRowsToCompare;
}

bool has_any(const AutoFacts& facts, std::initializer_list<const char*> flags) {
  return std::ranges::any_of(flags, [&](const char* flag) { return facts.given.contains(flag); });
}

/// Without ids, the layers take nearly all of the time, so they are large only where an epoch is short anyway.
const char* hidden_layers(const AutoFacts& facts) {
  if (facts.fields > 0) return "128,64";
  return facts.train_rows <= kMostRowsForDeepLayers ? "128,128,64" : "64,32";
}

FlagValues common_flags(const AutoFacts& facts) {
  FlagValues flags = {{"--dim", "8"}, {"--average", "1"}, {"--rare-decay", "1"}};
  flags["--hidden"] = hidden_layers(facts);
  if (facts.train_rows >= kLeastRowsForBf16) flags["--precision"] = "auto";
  if (facts.numbers > 0 && facts.numbers <= kMostColumnsWithKnots) flags["--knots"] = "64";
  // The average smooths out the noise of a rate that is high for Adam. Ids overfit sooner than numbers do.
  if (!has_any(facts, {"--optimizer"})) flags["--lr"] = facts.fields > 0 ? "0.004" : "0.008";
  if (facts.valid_rows == 0) return flags;

  if (!facts.ranks) flags["--select"] = "logloss";
  if (facts.has_binary_label) flags["--calibrate"] = "";
  // With few validation rows, chance would often pick a model from the first few steps.
  if (!can_compare(facts)) return flags;
  // Patience counts validations, so a user's value for either has its usual meaning only beside the other's default.
  // A run whose length is given does not stop early, and validates after each epoch as any other does.
  if (has_any(facts, {"--validate-every", "--patience", "--epochs", "--max-steps"})) return flags;
  const std::uint64_t steps = divide_up(facts.train_rows, facts.batch_size * kValidationsInEpoch);
  flags["--validate-every"] = fmt::to_string(steps);
  flags["--patience"] = fmt::to_string(std::clamp(kPatientSteps / steps, kLeastPatience, kMostPatience));
  return flags;
}

/// Statistics win where single ids, or pairs of few, tell the label.
FlagValues with_statistics(FlagValues flags, const AutoFacts& facts) {
  const std::size_t pairs = facts.single_ids * (facts.single_ids - 1) / 2;
  const bool takes_pairs = pairs > 0 && pairs <= kMostPairs && pairs * facts.train_rows <= kMostPairKeys &&
                           facts.rare_train_rows >= kLeastRareRowsForPairs;
  flags["--statistics"] = takes_pairs ? "all,pairs" : "all";
  return flags;
}

/// Where only the embeddings' products tell the label, statistics distract, and embeddings must grow quickly.
FlagValues with_fast_embeddings(FlagValues flags, const AutoFacts& facts) {
  if (has_any(facts, {"--sparse-optimizer", "--sparse-lr", "--wide-optimizer", "--wide-lr"})) return flags;
  flags["--sparse-optimizer"] = flags["--wide-optimizer"] = "adagrad:initial_accumulator_value=1e-7";
  flags["--sparse-lr"] = fmt::format("{:.3}", 2 * facts.usual_table_rate);
  flags["--wide-lr"] = fmt::format("{:.3}", 2 * facts.usual_wide_rate);
  // Products of small embeddings are slow to start, and the loss may rise until they do.
  if (flags.contains("--patience")) flags["--patience"] = fmt::to_string(kMostPatience);
  return flags;
}

}  // namespace

std::vector<FlagValues> auto_candidates(const AutoFacts& facts) {
  std::vector<FlagValues> candidates = {common_flags(facts)};
  if (facts.fields == 0) return candidates;
  const std::size_t columns = facts.numbers + facts.single_ids;
  if (columns > 0 && columns <= kMostColumnsWithStatistics) candidates.push_back(with_statistics(candidates[0], facts));
  // Statistics help on most data, so they are taken where no trial can tell.
  if (!can_compare(facts)) return {candidates.back()};
  candidates.push_back(with_fast_embeddings(candidates[0], facts));
  return candidates;
}

}  // namespace shoal

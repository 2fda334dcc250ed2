#include "train/drift_monitor.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/clock.h"
#include "base/report.h"
#include "base/text.h"

namespace shoal {
namespace {

constexpr std::uint64_t kLongestPeriod = 5000;
constexpr std::size_t kMostSampledRows = 512;
/// By the usual rule, a population stability index above this is a major shift.
constexpr double kMostInstability = 0.25;
constexpr double kMostRiseOfNewIds = 0.25;
/// A mean prediction has drifted if it is off by this share of the mean label, and by so many standard errors.
constexpr double kMostBias = 0.1;
constexpr double kStandardErrors = 5;

double stability_index(std::span<const double> a, std::span<const double> b) {
  // Half a value more in each bin keeps the logarithm finite.
  const auto share_of = [](std::span<const double> counts) {
    return [counts, all = std::accumulate(counts.begin(), counts.end(), 0.5 * static_cast<double>(counts.size()))](
               std::size_t bin) { return (counts[bin] + 0.5) / all; };
  };
  const auto in_a = share_of(a);
  const auto in_b = share_of(b);
  double index = 0;
  for (std::size_t bin = 0; bin < a.size(); ++bin) index += (in_a(bin) - in_b(bin)) * std::log(in_a(bin) / in_b(bin));
  return index;
}

}  // namespace

double DriftMonitor::Distribution::size() const { return std::accumulate(counts.begin(), counts.end(), 0.0); }

DriftMonitor::DriftMonitor(const FrozenModel& model, std::uint64_t window, const Context& context)
    : heads_(model.heads), context_(context), period_(std::min(window, kLongestPeriod)), sums_(heads_.size()) {
  for (const Scalar& scalar : model.schema.scalars()) columns_.push_back({scalar.name, std::nullopt, scalar.index});
  const std::vector<Field> fields = model.schema.fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    // Hours and weekdays are meant to change, and what a step makes only repeats its columns.
    const Column& column = model.schema.columns[fields[i].column];
    if (column.role != Role::kTime && column.origin != Column::Origin::kStep)
      columns_.push_back({fields[i].name, fields[i], model.network->graph().inputs().fields[i].table});
  }
}

void DriftMonitor::add_inputs(const Rows& rows, Exchange& exchange) {
  const std::size_t count = std::min(rows.size(), kMostSampledRows);
  std::vector<std::uint64_t> keys(count);
  std::vector<const void*> found(count);
  for (Watched& column : columns_) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t row = i * rows.size() / count;
      if (column.field) {
        keys[i] = column.field->keys_in(rows, row).back();
        ++column.present.counts.at(keys[i] % kBins);
      } else {
        // A scaled value's bin is half a standard deviation wide.
        const float bin =
            std::clamp(2 * rows.dense[row * rows.dense_width + column.place] + kBins / 2.0F, 0.0F, kBins - 1.0F);
        ++column.present.counts.at(static_cast<std::size_t>(bin));
      }
    }
    if (!column.field) continue;
    exchange.table(column.place).find(keys, found.data());
    column.present.new_ids += static_cast<double>(std::ranges::count(found, nullptr));
  }
}

void DriftMonitor::add_results(const std::vector<Histogram>& histograms, std::uint64_t rows, std::uint64_t total) {
  for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i].add(histograms.at(i).sums);
  if ((rows_ += rows) < period_) return;
  check_columns(total);
  if (!std::exchange(is_first_period_, false)) check_calibration(total);
  sums_.assign(sums_.size(), {});
  rows_ = 0;
}

void DriftMonitor::check_columns(std::uint64_t total) {
  std::vector<std::string> shifted;
  std::vector<std::string> renewed;
  for (Watched& column : columns_) {
    const Distribution present = std::exchange(column.present, {});
    const Distribution reference = column.reference.value_or(present);
    // Two samples of one distribution have about this index.
    const double chance = (kBins - 1) * (1 / present.size() + 1 / reference.size());
    const double share = present.new_ids / present.size();
    const double rise = share - std::exchange(column.earlier_new_share, share);
    const bool has_new_ids = rise > kMostRiseOfNewIds + 2 / std::sqrt(present.size());
    const bool has_shifted = stability_index(present.counts, reference.counts) > kMostInstability + 3 * chance;
    const bool warns = (has_new_ids || has_shifted) && may_warn_of("column " + column.name);
    if (warns) (has_new_ids ? renewed : shifted).push_back(column.name);
    column.reference = warns ? present : reference;
  }
  for (const auto& [names, what] :
       {std::pair(shifted, "the distribution of values has changed"), {renewed, "many more ids are new"}}) {
    if (!names.empty())
      warn(context_, fmt::format("drift by row {}: {} in column{} {}.", with_commas(total), what,
                                 names.size() == 1 ? "" : "s", listed(names)));
  }
}

void DriftMonitor::check_calibration(std::uint64_t total) {
  for (std::size_t i = 0; i < heads_.size(); ++i) {
    const Sums& sums = sums_[i];
    const double bias = std::abs(sums.predictions - sums.labels);
    if (bias <= kMostBias * std::abs(sums.labels) || bias <= kStandardErrors * std::sqrt(sums.squared_error) ||
        !may_warn_of("label " + heads_[i].label))
      continue;
    warn(context_, fmt::format("drift by row {}: the calibration of {} is off. In the last {}, the mean prediction was "
                               "{:.4g} and the mean label {:.4g}.",
                               with_commas(total), in_quotes(heads_[i].label), counted(rows_, "row"),
                               sums.predictions / sums.weight, sums.labels / sums.weight));
  }
}

bool DriftMonitor::may_warn_of(const std::string& name) {
  const auto [entry, is_first] = warned_at_.emplace(name, now());
  if (!is_first && now() < entry->second + 60) return false;
  entry->second = now();
  return true;
}

}  // namespace shoal

#include "prepare/label_statistics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/text.h"

namespace shoal {

void LabelStatistics::add(const LabelStatistics& other) {
  moments.add(other.moments);
  class_weights.resize(other.class_weights.size());
  std::ranges::transform(class_weights, other.class_weights, class_weights.begin(), std::plus());
  positives_after_zero += other.positives_after_zero;
  missing_after_zero += other.missing_after_zero;
}

double LabelStatistics::weight() const { return std::accumulate(class_weights.begin(), class_weights.end(), 0.0); }

double LabelStatistics::rate(std::size_t position, double kept_negatives) const {
  // Each class counts as if it had one more row of the mean weight.
  const double unit = weight() / moments.count;
  const double all = std::accumulate(class_weights.begin() + 1, class_weights.end(), class_weights[0] / kept_negatives);
  return (class_weights[position] + unit) / (all + static_cast<double>(class_weights.size()) * unit);
}

std::vector<LabelStatistics> label_statistics(const Rows& rows, const std::vector<Label>& labels) {
  std::vector<LabelStatistics> all(rows.label_width);
  for (std::size_t i = 0; i < all.size(); ++i) {
    LabelStatistics& own = all[i];
    const Task task = labels.empty() ? Task::kCustom : labels[i].task;
    own.class_weights.resize(has_logit(task) ? 2 : labels.empty() ? 1 : labels[i].outputs());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const double label = rows.labels_of(row)[i];
      if (i > 0 && rows.labels_of(row)[i - 1] == 0) {
        own.positives_after_zero += label > 0 ? 1 : 0;
        own.missing_after_zero += std::isnan(label) ? 1 : 0;
      }
      if (std::isnan(label)) continue;
      own.moments = {own.moments.count + 1, own.moments.sum + label, own.moments.squares + label * label};
      const double weight = rows.weighted ? rows.weights[row] : 1;
      if (has_logit(task)) {
        own.class_weights[0] += weight * (1 - label);
        own.class_weights[1] += weight * label;
      } else {
        own.class_weights[task == Task::kMulticlass ? static_cast<std::size_t>(label) : 0] += weight;
      }
    }
  }
  return all;
}

std::vector<LabelStatistics> sum_over_hosts(const std::vector<LabelStatistics>& own, const Hosts& hosts) {
  Writer message;
  for (const LabelStatistics& each : own)
    message.put(each.moments).put_array(each.class_weights).put(each.positives_after_zero).put(each.missing_after_zero);
  std::vector<LabelStatistics> totals(own.size());
  for (const std::string& theirs : hosts.all_gather(message.bytes())) {
    Reader items(theirs);
    for (LabelStatistics& total : totals)
      total.add({items.get<Moments>(), items.vector<double>(), items.get<std::uint64_t>(), items.get<std::uint64_t>()});
  }
  return totals;
}

std::string describe(const Label& label, bool with_task) {
  std::vector<std::string> parts;
  if (with_task) parts.emplace_back(task_name(label.task));
  if (label.weight != 1) parts.push_back(fmt::format("weight {:g}", label.weight));
  if (label.task == Task::kMulticlass) {
    parts.push_back(fmt::format("{} classes: {}", with_commas(label.classes.size()), listed(label.classes)));
  } else if (!label.classes.empty()) {
    parts.push_back(
        fmt::format("1 is {}, and 0 is {}", in_quotes(label.classes[1]),
                    label.classes[0] == Label::kAnyOther ? "any other value" : in_quotes(label.classes[0])));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string describe(const LabelStatistics& statistics, const Label& label, std::uint64_t rows) {
  const std::vector<double>& weights = statistics.class_weights;
  const auto largest = std::ranges::max_element(weights);
  const std::string text =
      label.task == Task::kBinary ? fmt::format("{:.1f}% positive", 100 * statistics.moments.mean())
      : label.task == Task::kMulticlass
          ? fmt::format("{:.1f}% in the largest class, {}", 100 * *largest / statistics.weight(),
                        in_quotes(label.classes[static_cast<std::size_t>(largest - weights.begin())]))
          : fmt::format("{:.4g} on average", statistics.moments.mean());
  const std::uint64_t missing = rows - static_cast<std::uint64_t>(statistics.moments.count);
  return missing == 0 ? text : fmt::format("{}, missing in {}", text, counted(missing, "row"));
}

}  // namespace shoal

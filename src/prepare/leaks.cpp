#include "prepare/leaks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "base/hash.h"
#include "base/messages.h"
#include "base/safetensors.h"
#include "base/text.h"
#include "prepare/row_sample.h"

namespace shoal {
namespace {

/// A dense column or a field, whose values are compared with a label.
struct JudgedInput {
  /// Returns a number that rows share if they have the same value. A list tells only whether it is empty.
  float value_in(const Rows& rows, std::size_t row) const {
    if (!field) {
      const float value = rows.dense[row * rows.dense_width + dense];
      return std::isnan(value) ? -INFINITY : value;
    }
    const std::uint64_t key = field->keys_in(rows, row)[0];
    return static_cast<float>(field->is_list() ? std::uint64_t{key == missing_key} : key >> 40U);
  }

  std::size_t column = 0;  ///< This is the place in the schema.
  std::size_t dense = 0;   ///< This is the place among a row's dense values, unless there is a `field`.
  std::optional<Field> field{};
  std::uint64_t missing_key = 0;
};

/// Returns the inputs in the order of their columns, without the elements of vectors and what steps make.
std::vector<JudgedInput> judged_inputs(const Schema& schema) {
  constexpr std::size_t kMostInputs = 1000;
  std::vector<JudgedInput> inputs;
  for (const Scalar& scalar : schema.scalars()) inputs.push_back({scalar.column, scalar.index});
  for (const Field& field : schema.fields()) {
    if (schema.columns[field.column].origin != Column::Origin::kStep)
      inputs.push_back({field.column, 0, field, ColumnKeys(field.table).missing()});
  }
  std::ranges::stable_sort(inputs, {}, &JudgedInput::column);
  inputs.resize(std::min(inputs.size(), kMostInputs));
  return inputs;
}

/// The values of the inputs in a fixed sample of the rows that have one label. If nearly all rows have the same value
/// of that label, the sample has more than their share of the others.
class LabelledSample {
 public:
  LabelledSample(const HostRows& train, const Schema& schema, std::size_t label, const std::vector<JudgedInput>& inputs,
                 const PassContext& passes)
      : has_classes_(schema.labels[label].task == Task::kMulticlass), width_(inputs.size()) {
    for (Range next{0, kWantedRows}; next.begin < std::min(train.total, kMostRowsSeen);
         next = {next.end, 2 * next.end}) {
      const bool has_enough = labels_.size() >= kWantedRows;
      if (has_enough && minority_ >= kWantedMinority) break;
      std::vector<float> labels;
      std::vector<float> values;
      visit_sample(train, next, passes, [&](const Rows& piece) {
        for (std::size_t row = 0, rows = piece.size(); row < rows; ++row) {
          const float own = piece.labels_of(row)[label];
          if (std::isnan(own) || (has_enough && own == commonest_) || (piece.weighted && piece.weights[row] == 0))
            continue;
          labels.push_back(own);
          for (const JudgedInput& input : inputs) values.push_back(input.value_in(piece, row));
        }
      });
      std::ranges::copy(passes.hosts.join(labels), std::back_inserter(labels_));
      std::ranges::copy(passes.hosts.join(values), std::back_inserter(values_));
      count_labels();
    }
    rows_drawn_ = labels_.size();
    drop_copies();
    if (!has_classes_) replace_labels_by_ranks();
  }

  /// Returns whether chance cannot explain what the sample shows.
  bool is_large_enough() const {
    constexpr std::size_t kLeastRows = 800;
    constexpr std::size_t kLeastDistinctRows = 50;
    constexpr std::size_t kLeastMinority = 20;
    return rows_drawn_ >= kLeastRows && labels_.size() >= kLeastDistinctRows && minority_ >= kLeastMinority;
  }

  /// Returns whether the label of each row follows from those of the other rows that have the same value of an input.
  /// Rare ids count as one value, and so do neighbours among rare numbers.
  bool is_predicted_by(std::size_t input, bool is_dense) const {
    constexpr std::size_t kLeastGroup = 4;
    std::vector<std::pair<float, float>> pairs(labels_.size());
    for (std::size_t row = 0; row < pairs.size(); ++row) pairs[row] = {values_[row * width_ + input], labels_[row]};
    std::ranges::sort(pairs);

    double error = 0;
    std::vector<float> same;
    std::vector<float> rare;
    for (std::size_t row = 0; row < pairs.size(); ++row) {
      same.push_back(pairs[row].second);
      if (row + 1 < pairs.size() && pairs[row + 1].first == pairs[row].first) continue;
      if (same.size() >= kLeastGroup) {
        error += held_out_error(same);
      } else {
        rare.insert(rare.end(), same.begin(), same.end());
      }
      same.clear();
      if (is_dense && rare.size() >= kLeastGroup) error += held_out_error(std::exchange(rare, {}));
    }
    // An honest column often predicts a number closely, as last week's price does this week's.
    const double share_left = has_classes_ || counts_.size() == 2 ? 0.1 : 0.02;
    return error + held_out_error(rare) < share_left * held_out_error(labels_);
  }

 private:
  static constexpr std::size_t kWantedRows = 1024;
  static constexpr std::size_t kWantedMinority = 128;
  static constexpr std::uint64_t kMostRowsSeen = 1U << 18U;

  void count_labels() {
    counts_.clear();
    for (const float label : labels_) ++counts_[label];
    if (counts_.empty()) return;
    const auto most = std::ranges::max_element(counts_, {}, [](const auto& entry) { return entry.second; });
    commonest_ = most->first;
    minority_ = labels_.size() - most->second;
  }

  /// Copies of a row, as oversampling makes them, would predict one another by any column.
  void drop_copies() {
    const std::vector<float> labels = std::exchange(labels_, {});
    const std::vector<float> values = std::exchange(values_, {});
    KeyIndex seen;
    for (std::size_t row = 0; row < labels.size(); ++row) {
      const std::span<const float> own = std::span(values).subspan(row * width_, width_);
      if (seen.insert(hash_bytes(bytes_of(own), std::bit_cast<std::uint32_t>(labels[row]))) < labels_.size()) continue;
      labels_.push_back(labels[row]);
      values_.insert(values_.end(), own.begin(), own.end());
    }
    count_labels();
  }

  /// With ranks, a few huge labels do not decide.
  void replace_labels_by_ranks() {
    std::map<float, float> ranks;
    for (std::size_t before = 0; const auto& [label, count] : counts_) {
      ranks[label] = static_cast<float>(2 * before + count) / 2;
      before += count;
    }
    for (float& label : labels_) label = ranks[label];
  }

  /// Returns the sum of the squared errors if each label is predicted by the mean of the others. A class counts as a
  /// one-hot vector.
  double held_out_error(const std::vector<float>& labels) const {
    if (labels.size() < 2) return 0;
    const auto count = static_cast<double>(labels.size());
    double squares = 0;
    std::map<float, double> sums;
    for (const double label : labels) {
      squares += has_classes_ ? 1 : label * label;
      sums[has_classes_ ? static_cast<float>(label) : 0] += has_classes_ ? 1 : label;
    }
    for (const auto& [element, sum] : sums) squares -= sum * sum / count;
    return squares * std::pow(count / (count - 1), 2);
  }

  bool has_classes_;
  std::size_t width_;
  std::size_t rows_drawn_ = 0;  ///< This includes the copies that were dropped.
  std::vector<float> labels_;
  std::vector<float> values_;            ///< [rows, width_]
  std::map<float, std::size_t> counts_;  ///< Each value of the label has its number of rows here.
  float commonest_ = NAN;
  std::size_t minority_ = 0;  ///< So many rows have another label than the commonest.
};

}  // namespace

void warn_of_leaks(const HostRows& train, const Schema& schema, const PassContext& passes) {
  const std::vector<JudgedInput> inputs = judged_inputs(schema);
  // The only column cannot be left out.
  if (inputs.empty() || std::ranges::count_if(schema.columns, is_feature, &Column::role) == 1) return;
  for (std::size_t label = 0; label < schema.labels.size(); ++label) {
    const LabelledSample sample(train, schema, label, inputs, passes);
    if (!sample.is_large_enough()) continue;
    std::vector<std::string> names;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (sample.is_predicted_by(i, !inputs[i].field)) names.push_back(schema.columns[inputs[i].column].name);
    }
    // Both parts of a time may have named their column.
    names.erase(std::unique(names.begin(), names.end()), names.end());
    for (const std::string& name : names) {
      warn(passes.context,
           format_message("column {} gives the label {} away: alone, it predicts it almost perfectly. Unless it is "
                          "known before the label is, leave it out with {--ignore}.",
                          in_quotes(name), in_quotes(schema.labels[label].name)));
    }
  }
}

}  // namespace shoal

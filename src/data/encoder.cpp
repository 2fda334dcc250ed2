#include "data/encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/report.h"

namespace shoal {

Encoder::Encoder(const Schema& schema)
    : missing_(schema.na),
      binary_labels_(schema.binary_labels),
      dense_names_(schema.names(Role::kDense)),
      overflows_(dense_names_.size()) {
  for (const Column& column : schema.columns) {
    if (column.role == Role::kLabel) label_name_ = column.name;
    if (column.role == Role::kSparse) keys_.emplace_back(column.name);
  }
}

float Encoder::label(std::string_view cell) {
  cell = trim(cell);
  const std::optional<int> value = parse_label(cell);
  if (!value && missing_.contains(cell)) {
    throw CellError(fmt::format("the label in column {} is missing. Every row needs one.", in_quotes(label_name_)));
  }
  if (!binary_labels_) {
    const double number = value ? *value : parse_number(cell).value_or(kMissing);
    if (std::abs(number) <= kLargest) return static_cast<float>(number);
    throw CellError(fmt::format("the label in column {} is {}, which is neither binary nor a finite number.",
                                in_quotes(label_name_), in_quotes(cell)));
  }
  if (!value) {
    throw CellError(fmt::format(
        "the label in column {} is {}, but labels must be binary: 0 and 1, -1 and 1, true and false, or yes and no.",
        in_quotes(label_name_), in_quotes(cell)));
  }
  if (*value == 0 && !first_zero_) first_zero_ = labels_;
  if (*value < 0 && !first_minus_one_) first_minus_one_ = labels_;
  ++labels_;
  return *value > 0 ? 1 : 0;
}

void Encoder::throw_not_a_number(std::size_t column, std::string_view cell) const {
  throw CellError(fmt::format(
      "column {} is dense, but holds {}, which is not a number. Correct it or, when you train, name it with --na "
      "if it means missing, or make the column sparse with --sparse.",
      in_quotes(dense_names_[column]), in_quotes(cell)));
}

Audit::Audit(const Schema& schema) : dense_names_(schema.names(Role::kDense)), overflows_(dense_names_.size()) {}

void Audit::collect(Encoder& encoder, const std::function<std::string(std::size_t)>& place) {
  for (std::size_t column = 0; column < overflows_.size(); ++column) {
    overflows_[column] += std::exchange(encoder.overflows_[column], 0);
  }
  const std::optional<std::size_t> zero = std::exchange(encoder.first_zero_, std::nullopt);
  const std::optional<std::size_t> minus_one = std::exchange(encoder.first_minus_one_, std::nullopt);
  encoder.labels_ = 0;
  if ((has_zero_ || zero) && (has_minus_one_ || minus_one)) {
    const std::size_t row = std::max(has_zero_ ? 0 : *zero, has_minus_one_ ? 0 : *minus_one);
    throw InputError(fmt::format("{}: column {} has both 0 and -1 as labels, but labels must be binary.", place(row),
                                 in_quotes(encoder.label_name_)));
  }
  has_zero_ |= zero.has_value();
  has_minus_one_ |= minus_one.has_value();
}

void Audit::finish(std::string_view origin, const Context& context) const {
  for (std::size_t column = 0; column < overflows_.size(); ++column) {
    if (overflows_[column] == 0) continue;
    warn(context, fmt::format("{}: column {} has {} infinite or beyond 3.4e38, read as missing.", origin,
                              in_quotes(dense_names_[column]), counted(overflows_[column], "value")));
  }
}

}  // namespace shoal

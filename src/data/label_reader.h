#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "data/cells.h"
#include "data/schema.h"

namespace shoal {

/// Turns the cells of one label's column into numbers, as that label's task says. It borrows the schema.
class LabelReader {
 public:
  LabelReader(const Schema& schema, const Label& label, bool may_be_missing);

  const Label& label() const { return label_; }
  const Column& column() const { return column_; }

  /// Returns the value of a trimmed cell, or nothing if the cell does not fit the task. A binary label may be -1, and
  /// one that may be missing is then NaN. `decimal` is as `parse_localized` takes it.
  std::optional<float> read(std::string_view cell, char decimal) const;
  /// Says why `read` refused a cell.
  Message fault(std::string_view cell, char decimal) const;

 private:
  std::optional<double> parse(std::string_view cell, char decimal) const;
  std::optional<std::size_t> find_class(std::string_view cell) const;

  const Label& label_;
  const Column& column_;
  MissingValues missing_;
  bool may_be_missing_;
  std::map<std::string_view, std::size_t> positions_;  ///< A multi-class label has the position of each class here.
};

}  // namespace shoal

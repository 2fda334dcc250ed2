#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/arrow_column.h"
#include "data/range_reader.h"

namespace shoal {

/// A table in Arrow's memory, read in place. It holds the batches until it is destroyed.
class ArrowSource final : public Source {
 public:
  /// Drains `stream`, which stays the caller's. `named` is false if the columns' names were made up. Messages
  /// count rows from `first_row`.
  ArrowSource(arrow::Stream& stream, std::string name, bool named, std::size_t first_row = 0);

  std::string name() const override { return name_; }
  std::uint64_t extent() const override { return starts_.back(); }
  Sample sample(const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;
  /// It borrows this source.
  RangeEncoder encoder(const ReadPlan& plan) const;

 private:
  /// Calls `use(cells, row in cells, row in range)` for each cell of a column in `range`.
  template <typename Use>
  void for_each_cell(std::size_t column, Range range, const Use& use) const;

  std::string name_;
  bool named_;
  std::size_t first_row_;
  arrow::Owned<arrow::Schema> type_;
  std::vector<std::string> names_;
  std::deque<arrow::Owned<arrow::Array>> batches_;
  std::vector<std::size_t> starts_ = {0};  ///< The first row of each batch, and then the number of rows.
};

}  // namespace shoal

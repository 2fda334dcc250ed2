#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/arrow_column.h"
#include "data/range_reader.h"

namespace shoal {

/// Takes the record batches out of an Arrow stream, which stays the caller's. Error messages start with `name`.
class ArrowBatches {
 public:
  using Batch = std::shared_ptr<const arrow::Array>;

  /// The names and types of the columns that all batches of one stream have. A struct's fields are columns, named
  /// "struct.field". After the first revision, a Spark vector is one column of lists instead.
  struct Columns {
    std::shared_ptr<const arrow::Schema> owner;
    const arrow::Schema& type;
    Sample header;  ///< The header has names and roles, but no cells.
    std::vector<std::vector<std::size_t>> paths;
    std::vector<const arrow::Schema*> types;
    std::vector<std::string> partitions;  ///< These are the cells of the header's last columns.
    /// These are the columns as the first revision saw them. The pointer is null unless some type could make them
    /// differ.
    std::shared_ptr<const Columns> first_revision;
  };

  /// `named` is false if the columns' names were made up.
  ArrowBatches(arrow::Stream& stream, const std::string& name, bool named, const Partitions& partitions = {});

  const std::shared_ptr<const Columns>& columns(int revision = kRevision) const;
  /// Returns the next batch, or null at the end.
  Batch next();

 private:
  void check(int status, const std::string& name) const;

  arrow::Stream& stream_;
  std::shared_ptr<const Columns> columns_;
};

/// A source that reads a table in Arrow's memory in place. Copies of the source share the batches.
class ArrowSource final : public Source {
 public:
  /// Takes the next batches until it has `least_rows`. Messages count rows from `first_row`.
  explicit ArrowSource(ArrowBatches& batches, std::size_t first_row = 0, std::size_t least_rows = SIZE_MAX);

  std::string name() const override { return columns_->header.origin; }
  std::uint64_t extent() const override { return starts_.back(); }
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

  /// Returns a function that encodes any range of the rows. The result holds a copy of this source.
  EncodableRows encodable(const ReadPlan& plan) const;

 private:
  class BatchEncoder;

  /// Calls `use(batch, its rows, how many of the range came before)` for each batch that has rows of `range`.
  template <typename Use>
  void for_each_batch(Range range, const Use& use) const;

  std::shared_ptr<const ArrowBatches::Columns> columns_;
  std::size_t first_row_;
  std::vector<ArrowBatches::Batch> batches_;
  std::vector<std::size_t> starts_ = {0};  ///< These are the first row of each batch, and then the number of rows.
};

}  // namespace shoal

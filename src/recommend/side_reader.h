#pragma once

#include <functional>

#include "data/source.h"
#include "prepare/joiner.h"

namespace shoal {

/// Reads the users or the items of a source, which need not have the columns of the other side. It borrows its members.
struct SideReader {
  /// Passes on the blocks in order, joined but not preprocessed. Their `texts` have the cells of the side's id, and
  /// then those of the columns `cells`. Returns the number of rows.
  std::uint64_t read(const Source& source, const std::function<void(const Rows&)>& use) const;

  const Schema& schema;
  const Joins* joins;
  Side side;
  std::size_t threads;
  const Context& context;
  std::vector<std::string> cells{};
  bool is_log = false;  ///< The rows also have the other side's id, and perhaps a weight.
};

/// Returns the schema with no features but the ids of both sides, by which a log can be read without joins.
Schema with_only_ids(Schema schema);

/// A table whose cells are in memory as text.
class CellSource final : public Source {
 public:
  /// The `cells` lie row after row.
  CellSource(std::string origin, std::vector<std::string> names, std::vector<std::string> cells);

  std::string name() const override { return header_.origin; }
  std::uint64_t extent() const override { return cells_.size(); }
  Sample sample(int /*revision*/, const std::vector<std::string>& /*expected_names*/) const override { return header_; }
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

 private:
  Sample header_;
  std::vector<std::string> cells_;
};

/// Returns the names and first rows of a source, or nothing if it has no rows.
std::optional<Sample> sample_of(const Source& source, const Schema& schema);

}  // namespace shoal

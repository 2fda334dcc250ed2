#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/range.h"
#include "data/feed.h"

namespace shoal {

/// Rows that lie in memory, with a function that encodes any range of them.
struct EncodableRows {
  /// Fills `block`, which has the size of `range`. Threads call it at once, each with its own encoder.
  std::function<void(Range range, Encoder& encoder, Rows& block)> encode;
  Range rows;
  std::string name;
  std::size_t first_row = 0;        ///< Messages give row 0 this number.
  std::vector<std::string> absent;  ///< These columns are absent, as in `ColumnSources`.
};

/// A feed over rows in memory. It cuts the rows that `open` gives into pieces, and calls `open` again when they are
/// used up.
class RangeFeed final : public Feed {
 public:
  using Opener = std::function<std::optional<EncodableRows>()>;

  /// `rows` is the number of rows that `open` will give in all, or 0 if that is not known.
  RangeFeed(const ReadPlan& plan, Opener open, std::size_t rows = 0);

  bool next(std::unique_ptr<Piece>& piece) override;
  double fraction() const override { return rows_ == 0 ? 0 : static_cast<double>(taken_) / static_cast<double>(rows_); }

 private:
  Opener open_;
  std::size_t piece_rows_;
  std::size_t rows_;
  std::size_t taken_ = 0;
  std::shared_ptr<const EncodableRows> present_;
  Range left_;
};

/// Implements `Source::read` for a source in parts. `starts` has the first row of each part, and then the number of
/// rows.
std::uint64_t read_parts(const Source& source, std::span<const std::size_t> starts,
                         const std::function<EncodableRows(std::size_t part)>& open, const ReadPlan& plan,
                         const ConsumerFactory& consumers, const Context& context);

/// Implements `Source::read` for a source whose rows are all in memory at once.
std::uint64_t read_encodable(const Source& source, const EncodableRows& all, const ReadPlan& plan,
                             const ConsumerFactory& consumers, const Context& context);

/// Names a row of a source in memory, for a message. Rows count from 0, as in Python.
std::string row_place(const std::string& name, std::size_t row);

}  // namespace shoal

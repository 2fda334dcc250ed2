#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/range.h"
#include "data/feed.h"

namespace shoal {

/// Rows in memory, of which any range can be encoded.
struct EncodableRows {
  /// Fills `block`, which has the size of `range`. Threads call it at once, each with its own encoder.
  std::function<void(Range range, Encoder& encoder, Rows& block)> encode;
  Range rows;
  std::string name;
  std::size_t first_row = 0;        ///< What messages call its row 0.
  std::vector<std::string> absent;  ///< As in `ColumnSources`.
};

/// Cuts what `open` gives into pieces, and calls it again when that is used up.
class RangeFeed final : public Feed {
 public:
  using Opener = std::function<std::optional<EncodableRows>()>;

  /// `rows` is the number that it will give in all, or 0 if that is not known.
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

/// `Source::read` for a source in parts. `starts` has the first row of each, and then the number of rows.
std::uint64_t read_parts(const Source& source, std::span<const std::size_t> starts,
                         const std::function<EncodableRows(std::size_t part)>& open, const ReadPlan& plan,
                         const ConsumerFactory& consumers, const Context& context);

/// The same for one of a single part.
std::uint64_t read_encodable(const Source& source, const EncodableRows& all, const ReadPlan& plan,
                             const ConsumerFactory& consumers, const Context& context);

/// A row of such a source, for a message. It counts from 0, as Python does.
std::string row_place(const std::string& name, std::size_t row);

}  // namespace shoal

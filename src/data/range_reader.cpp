#include "data/range_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace shoal {
namespace {

/// A range of rows in memory that one thread encodes.
struct RangePiece final : Piece {
  void encode(Encoder& encoder, Rows& block) override {
    block.resize(range.size());
    whole->encode(range, encoder, block);
  }

  std::string place(std::size_t row) const override {
    return row_place(whole->name, whole->first_row + range.begin + row);
  }

  std::shared_ptr<const EncodableRows> whole;
  Range range;
};

}  // namespace

RangeFeed::RangeFeed(const ReadPlan& plan, Opener open, std::size_t rows)
    : open_(std::move(open)),
      piece_rows_(std::clamp<std::size_t>((2U << 20U) / plan.row_bytes(), 1, 2048)),
      rows_(rows) {}

bool RangeFeed::next(std::unique_ptr<Piece>& piece) {
  while (left_.size() == 0) {
    const bool is_first = present_ == nullptr;
    std::optional<EncodableRows> opened = open_();
    if (!opened) return false;
    present_ = std::make_shared<const EncodableRows>(std::move(*opened));
    left_ = present_->rows;
    if (is_first) notices.note_absent(present_->name, present_->absent);
  }
  auto& own = reuse<RangePiece>(piece);
  own.whole = present_;
  own.range = {left_.begin, std::min(left_.begin + piece_rows_, left_.end)};
  left_.begin = own.range.end;
  taken_ += own.range.size();
  return true;
}

std::uint64_t read_parts(const Source& source, std::span<const std::size_t> starts,
                         const std::function<EncodableRows(std::size_t)>& open, const ReadPlan& plan,
                         const ConsumerFactory& consumers, const Context& context) {
  Range left = share({0, starts.back()}, plan.part, plan.parts);
  const RangeFeed::Opener open_next = [&]() -> std::optional<EncodableRows> {
    if (left.size() == 0) return std::nullopt;
    const auto next = std::upper_bound(starts.begin(), starts.end(), left.begin);
    EncodableRows part = open(static_cast<std::size_t>(next - starts.begin()) - 1);
    part.rows = {left.begin - next[-1], std::min(left.end, *next) - next[-1]};
    left.begin += part.rows.size();
    return part;
  };
  RangeFeed feed(plan, open_next, left.size());
  return read_feed(source, feed, plan, consumers, context);
}

std::uint64_t read_encodable(const Source& source, const EncodableRows& all, const ReadPlan& plan,
                             const ConsumerFactory& consumers, const Context& context) {
  return read_parts(
      source, std::array{std::size_t{0}, all.rows.end}, [&](std::size_t /*part*/) { return all; }, plan, consumers,
      context);
}

std::string row_place(const std::string& name, std::size_t row) { return fmt::format("{}, row {}", name, row); }

}  // namespace shoal

#include "data/arrow_pieces.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal {

ArrowPieces::ArrowPieces(std::string name, const std::vector<std::size_t>& sizes, Fetch fetch)
    : name_(std::move(name)), fetch_(std::move(fetch)) {
  for (const std::size_t size : sizes) starts_.push_back(starts_.back() + size);
}

std::shared_ptr<const ArrowSource> ArrowPieces::fetch(std::size_t piece) const {
  std::shared_ptr<const ArrowSource> source = fetch_(piece, starts_[piece]);
  const std::size_t expected = starts_[piece + 1] - starts_[piece];
  if (source->extent() == expected) return source;
  throw InputError(fmt::format("{}: had {} here, and now has {}. Make it give the same rows each time.",
                               row_place(name_, starts_[piece]), counted(expected, "row"), source->extent()));
}

Sample ArrowPieces::sample(const std::vector<std::string>& expected_names) const {
  if (starts_.back() == 0) throw_empty(*this);
  Sample whole;
  for (std::size_t piece = 0; starts_[piece] < std::min(Sample::kMostRows, starts_.back()); ++piece) {
    if (starts_[piece] == starts_[piece + 1]) continue;
    Sample next = fetch(piece)->sample(expected_names);
    if (starts_[piece] == 0) {
      whole = std::move(next);
      continue;
    }
    for (std::size_t column = 0; column < whole.names.size(); ++column) {
      // A column that a piece lacks is named when the rows are read, if it is needed.
      const std::optional<std::size_t> same = find_name(next.names, whole.names[column]);
      if (!same) continue;
      std::vector<std::string>& cells = next.cells[*same];
      cells.resize(std::min(cells.size(), Sample::kMostRows - starts_[piece]));
      whole.cells[column].insert(whole.cells[column].end(), cells.begin(), cells.end());
    }
  }
  return whole;
}

std::uint64_t ArrowPieces::read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const {
  const PieceOpener open = [&](std::size_t piece) -> RangeEncoder {
    const std::shared_ptr<const ArrowSource> source = fetch(piece);
    return [source, encode = source->encoder(plan)](Range range, Encoder& encoder, Rows& block) {
      encode(range, encoder, block);
    };
  };
  return read_pieces(name_, starts_, open, plan, consumers, context);
}

}  // namespace shoal

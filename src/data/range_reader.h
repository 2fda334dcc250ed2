#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/range.h"
#include "data/encoder.h"
#include "data/source.h"

namespace shoal {

/// Fills `block`, which has the size of `range`, with those rows. Threads call it at once, each with its own encoder.
using RangeEncoder = std::function<void(Range range, Encoder& encoder, Rows& block)>;

/// Gives the encoder of a piece, whose ranges count from the piece's first row. One thread at a time calls it.
using PieceOpener = std::function<RangeEncoder(std::size_t piece)>;

/// `Source::read` for a source in pieces. `starts` has the first row of each, and then the number of rows.
std::uint64_t read_pieces(const std::string& name, std::span<const std::size_t> starts, const PieceOpener& open,
                          const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context);

/// The same for a source that is in memory and can reach any of its rows.
std::uint64_t read_ranges(const std::string& name, std::size_t rows, const RangeEncoder& encode, const ReadPlan& plan,
                          const ConsumerFactory& consumers, const Context& context);

/// A row of such a source, for a message. It counts from 0, as Python does.
std::string row_place(const std::string& name, std::size_t row);

}  // namespace shoal

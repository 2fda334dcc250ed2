#pragma once

#include <memory>
#include <string>

#include "data/diagnostics.h"
#include "data/source.h"

// Every source is encoded by `read_feed`, in one parallel pass over the pieces that its `Feed` gives.

namespace shoal {

/// A unit of work in reading a source: some rows that a thread has taken, but not yet parsed and encoded.
class Piece {
 public:
  virtual ~Piece() = default;
  /// Fills `block`, which is empty, with a row for each row of the piece, the bad ones too.
  virtual void encode(Encoder& encoder, Rows& block) = 0;
  /// Names one of the piece's rows for a message, such as by its file and line.
  virtual std::string place(std::size_t row) const = 0;
};

/// Makes `piece` an object of type `T`. If it is one already, it stays, with its memory.
template <typename T>
T& reuse(std::unique_ptr<Piece>& piece) {
  if (dynamic_cast<T*>(piece.get()) == nullptr) piece = std::make_unique<T>();
  return static_cast<T&>(*piece);
}

/// Hands out the rows that a read wants of a source as pieces, in order, to one thread at a time.
class Feed {
 public:
  virtual ~Feed() = default;
  /// Sets `piece` to the next one, or returns false at the end.
  virtual bool next(std::unique_ptr<Piece>& piece) = 0;
  /// Returns the fraction that has been handed out, or 0 if that is not known.
  virtual double fraction() const { return 0; }
  /// `wait` and `abandon` are called as a `PipelineStage`'s are.
  virtual void wait() {}
  virtual void abandon() {}

  FileNotices notices;
};

/// Implements `Source::read` for a source whose rows come from `feed`.
std::uint64_t read_feed(const Source& source, Feed& feed, const ReadPlan& plan, const ConsumerFactory& consumers,
                        const Context& context);

}  // namespace shoal

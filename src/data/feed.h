#pragma once

#include <memory>
#include <string>

#include "data/diagnostics.h"
#include "data/source.h"

// The one parallel pass in which every source is encoded.

namespace shoal {

/// Some rows of a source, taken but not yet encoded.
class Piece {
 public:
  virtual ~Piece() = default;
  /// Fills `block`, which is empty, with a row for each of its own, the bad ones too.
  virtual void encode(Encoder& encoder, Rows& block) = 0;
  /// One of those rows, for a message.
  virtual std::string place(std::size_t row) const = 0;
};

/// Makes `piece` one of the kind `T`. If it is one already, it stays, with its memory.
template <typename T>
T& reuse(std::unique_ptr<Piece>& piece) {
  if (dynamic_cast<T*>(piece.get()) == nullptr) piece = std::make_unique<T>();
  return static_cast<T&>(*piece);
}

/// Hands out the pieces of a plan's stretch in order, to one thread at a time.
class Feed {
 public:
  virtual ~Feed() = default;
  /// False at the end.
  virtual bool next(std::unique_ptr<Piece>& piece) = 0;
  /// How much has been handed out, or 0 if that is not known.
  virtual double fraction() const { return 0; }
  /// As a `PipelineStage`'s.
  virtual void wait() {}
  virtual void abandon() {}

  FileNotices notices;
};

/// `Source::read` for a source that has this feed.
std::uint64_t read_feed(const Source& source, Feed& feed, const ReadPlan& plan, const ConsumerFactory& consumers,
                        const Context& context);

}  // namespace shoal

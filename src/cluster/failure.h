#pragma once

#include <cstdint>
#include <exception>
#include <optional>

#include "base/wire.h"
#include "shoal/message.h"

namespace shoal {

/// The error that ends a run or an attempt, in a form that can be sent to the other ranks and thrown again there.
struct Failure {
  enum class Kind : std::uint8_t { kWorker, kInput, kDiverged, kInterrupted, kLost, kScaleUp };

  /// Returns what the other ranks are told of an error that rank `own` met.
  static Failure of(const std::exception_ptr& error, int own);
  [[noreturn]] void raise() const;
  void write(Writer& message) const;
  static Failure read(Reader& message);

  Kind kind = Kind::kWorker;
  int rank = 0;
  Message text;
  std::optional<std::uint64_t> step;
};

}  // namespace shoal

#pragma once

#include <string_view>

#include "shoal/context.h"
#include "shoal/error.h"

// These functions call the members of the caller's `Context`, any of which may be empty.

namespace shoal {

inline void inform(const Context& context, std::string_view message) {
  if (context.log) context.log(Severity::kInfo, message);
}

inline void warn(const Context& context, const Message& message) {
  if (context.warn) return context.warn(message);
  if (context.log) context.log(Severity::kWarning, message.text());
}

/// Returns a context that still shows progress and can be cancelled, but drops all messages.
inline Context without_messages(const Context& context) {
  return {.log = nullptr, .progress = context.progress, .cancelled = context.cancelled};
}

inline void throw_if_cancelled(const Context& context) {
  if (context.cancelled && context.cancelled()) throw Interrupted("interrupted.");
}

inline void report_progress(const Context& context, const Progress& progress) {
  throw_if_cancelled(context);
  if (context.progress) context.progress(progress);
}

}  // namespace shoal

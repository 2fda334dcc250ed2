#pragma once

namespace shoal::cli {

/// From now on, the first SIGINT or SIGTERM is only noted, so that the command can end cleanly. A second one
/// ends the process at once.
void catch_signals();

/// The signal that was noted, or 0.
int received_signal();

}  // namespace shoal::cli

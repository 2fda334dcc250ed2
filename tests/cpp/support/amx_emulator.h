#pragma once

#include <csignal>
#include <cstddef>

namespace shoal {

/// Lets a CPU without AMX run the machine code of AMX kernels on one thread, until the end of the scope. Each such
/// instruction raises SIGILL, and the handler carries it out. An instruction that AMX would refuse ends the program.
class AmxEmulator {
 public:
  AmxEmulator();
  AmxEmulator(const AmxEmulator&) = delete;
  AmxEmulator& operator=(const AmxEmulator&) = delete;
  ~AmxEmulator();

  /// Returns the number of products of tiles since the emulator was made.
  static std::size_t products();

 private:
  struct sigaction earlier_ {};
};

}  // namespace shoal

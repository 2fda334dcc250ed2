#pragma once

#include <array>
#include <string>
#include <string_view>

namespace shoal {

/// The keys that authenticate and encrypt a run's sockets, derived from a text that only the run's members know.
struct Secret {
  using Key = std::array<unsigned char, 32>;

  explicit Secret(std::string_view text);
  /// Returns the text of a new secret.
  static std::string random();
  /// Compares a key with a claimed one, in constant time.
  static bool matches(const Key& key, std::string_view claimed);

  Key server_private{};
  Key server_public{};
  Key client_private{};
  Key client_public{};
  Key password{};  ///< The key for local sockets, which nobody can overhear.
};

}  // namespace shoal

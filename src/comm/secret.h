#pragma once

#include <array>
#include <string>
#include <string_view>

namespace shoal {

/// The keys that follow from a secret which only a run's members know.
struct Secret {
  using Key = std::array<unsigned char, 32>;

  explicit Secret(std::string_view text);
  /// The text of a new one.
  static std::string random();
  /// Compares in a time that tells nothing.
  static bool matches(const Key& key, std::string_view claimed);

  Key server_private{};
  Key server_public{};
  Key client_private{};
  Key client_public{};
  Key password{};  ///< For local sockets, which nobody can overhear.
};

}  // namespace shoal

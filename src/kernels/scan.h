#pragma once

#include <cstdint>
#include <string_view>

namespace shoal::kernels {

/// Sets bit i of `matches` if byte i of `text` is `a` or `b`, and clears it otherwise. `matches` has one word for every
/// 64 bytes, rounded up.
void match_bytes(std::string_view text, char a, char b, std::uint64_t* matches);

std::size_t count_byte(std::string_view text, char byte);

}  // namespace shoal::kernels

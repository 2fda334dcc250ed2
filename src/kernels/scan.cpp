#include "kernels/scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scan.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

void match_bytes_simd(std::string_view text, char a, char b, std::uint64_t* matches) {
  const hn::CappedTag<std::uint8_t, 64> tag;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const auto first = hn::Set(tag, static_cast<std::uint8_t>(a));
  const auto second = hn::Set(tag, static_cast<std::uint8_t>(b));
  std::size_t at = 0;
  for (; at + 64 <= text.size(); at += 64) {
    std::uint64_t word = 0;
    for (std::size_t lane = 0; lane < 64; lane += hn::Lanes(tag)) {
      const auto chunk = hn::LoadU(tag, bytes + at + lane);
      std::uint64_t bits = 0;
      hn::StoreMaskBits(tag, hn::Or(hn::Eq(chunk, first), hn::Eq(chunk, second)),
                        reinterpret_cast<std::uint8_t*>(&bits));
      word |= bits << lane;
    }
    matches[at / 64] = word;
  }
  if (at < text.size()) matches[at / 64] = 0;
  for (; at < text.size(); ++at) {
    if (text[at] == a || text[at] == b) matches[at / 64] |= std::uint64_t{1} << (at % 64);
  }
}

std::size_t count_byte_simd(std::string_view text, char byte) {
  const hn::ScalableTag<std::uint8_t> tag;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const auto wanted = hn::Set(tag, static_cast<std::uint8_t>(byte));
  std::size_t count = 0;
  std::size_t at = 0;
  for (; at + hn::Lanes(tag) <= text.size(); at += hn::Lanes(tag)) {
    count += hn::CountTrue(tag, hn::Eq(hn::LoadU(tag, bytes + at), wanted));
  }
  for (; at < text.size(); ++at) count += text[at] == byte ? 1 : 0;
  return count;
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(match_bytes_simd);
HWY_EXPORT(count_byte_simd);

void match_bytes(std::string_view text, char a, char b, std::uint64_t* matches) {
  HWY_DYNAMIC_DISPATCH(match_bytes_simd)(text, a, b, matches);
}

std::size_t count_byte(std::string_view text, char byte) { return HWY_DYNAMIC_DISPATCH(count_byte_simd)(text, byte); }

}  // namespace shoal::kernels
#endif

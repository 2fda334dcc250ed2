#include "data/arrow_extensions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/times.h"

namespace shoal {
namespace {

/// A type's metadata is a count of pairs, and then each key and value after its length.
std::string_view metadata_of(const arrow::Schema& type, std::string_view key) {
  if (type.metadata == nullptr) return {};
  const char* next = type.metadata + sizeof(std::uint32_t);
  const auto take = [&] {
    const std::string_view text(next + sizeof(std::uint32_t), arrow::load<std::uint32_t>(next, 0));
    next = text.data() + text.size();
    return text;
  };
  for (auto pairs = arrow::load<std::uint32_t>(type.metadata, 0); pairs > 0; --pairs) {
    const bool is_wanted = take() == key;
    const std::string_view value = take();
    if (is_wanted) return value;
  }
  return {};
}

bool is_extension(const arrow::Schema& type, std::string_view format, std::string_view name) {
  return type.format == format && metadata_of(type, "ARROW:extension:name") == name;
}

}  // namespace

bool is_uuid(const arrow::Schema& type) { return is_extension(type, "w:16", "arrow.uuid"); }

bool is_period(const arrow::Schema& type) { return is_extension(type, "l", "pandas.period"); }

std::optional<PeriodUnit> period_unit(const arrow::Schema& type) {
  using enum PeriodUnit;
  // Before its version 2.2, pandas had the second of two names.
  constexpr auto kFrequencies = std::to_array<std::pair<std::string_view, PeriodUnit>>({{"Y-DEC", kYear},
                                                                                        {"A-DEC", kYear},
                                                                                        {"Q-DEC", kQuarter},
                                                                                        {"M", kMonth},
                                                                                        {"W-SUN", kWeek},
                                                                                        {"D", kDay},
                                                                                        {"h", kHour},
                                                                                        {"H", kHour},
                                                                                        {"min", kMinute},
                                                                                        {"T", kMinute},
                                                                                        {"s", kSecond},
                                                                                        {"S", kSecond}});
  const std::string_view json = metadata_of(type, "ARROW:extension:metadata");
  for (const auto& [name, unit] : kFrequencies) {
    if (json.ends_with(fmt::format("\"{}\"}}", name))) return unit;
  }
  return std::nullopt;
}

std::string uuid_text(std::string_view bytes) {
  const auto hex = [&](std::size_t first, std::size_t count) {
    const auto* begin = reinterpret_cast<const unsigned char*>(bytes.data()) + first;
    return fmt::join(begin, begin + count, "");
  };
  return fmt::format("{:02x}-{:02x}-{:02x}-{:02x}-{:02x}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

std::string period_text(std::int64_t ordinal, PeriodUnit unit) {
  constexpr std::int64_t kMostOrdinal = std::int64_t{1} << 48U;  // No product below overflows with it.
  constexpr std::int64_t kFirstYear = 1970;
  constexpr std::int64_t kMondayOfWeekZero = -10;
  ordinal = std::clamp(ordinal, -kMostOrdinal, kMostOrdinal);
  const std::int64_t quarters = kFirstYear * 4 + ordinal;
  const std::int64_t months = kFirstYear * 12 + ordinal;
  std::string text;
  switch (unit) {
    case PeriodUnit::kYear:
      return fmt::to_string(kFirstYear + ordinal);
    case PeriodUnit::kQuarter:
      return fmt::format("{}Q{}", quarters / 4, quarters % 4 + 1);
    case PeriodUnit::kMonth:
      return fmt::format("{}-{:02}", months / 12, months % 12 + 1);
    case PeriodUnit::kWeek:
      write_date(kMondayOfWeekZero + ordinal * 7, text);
      write_date(kMondayOfWeekZero + ordinal * 7 + 6, text += '/');
      return text;
    case PeriodUnit::kDay:
      write_date(ordinal, text);
      return text;
    case PeriodUnit::kSecond:
      write_moment(ordinal, 0, text);
      return text;
    default:
      write_moment(ordinal * (unit == PeriodUnit::kHour ? 3600 : 60), 0, text);
      return text.substr(0, text.rfind(':'));
  }
}

}  // namespace shoal

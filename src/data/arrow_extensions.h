#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/arrow_abi.h"

// These functions read Arrow's extension types, whose stored bytes or integers stand for something else.

namespace shoal {

enum class PeriodUnit : std::uint8_t { kYear, kQuarter, kMonth, kWeek, kDay, kHour, kMinute, kSecond };

bool is_uuid(const arrow::Schema& type);
/// Returns whether `type` is pandas' `Period`, which is stored as a count of periods since 1970.
bool is_period(const arrow::Schema& type);
/// Returns nothing for a frequency that is not one plain unit, such as that of a fiscal year.
std::optional<PeriodUnit> period_unit(const arrow::Schema& type);

/// These return the text that Python prints for the value.
std::string uuid_text(std::string_view bytes);
std::string period_text(std::int64_t ordinal, PeriodUnit unit);

}  // namespace shoal

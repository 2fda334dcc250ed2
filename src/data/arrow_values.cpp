#include "data/arrow_values.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <cstring>

#include "data/schema.h"
#include "data/times.h"

namespace shoal {
namespace {

// Types are the first letter of Arrow's format strings. "v" starts those of text and binary views.
constexpr std::string_view kIntegers = "cCsSiIlL";
constexpr std::string_view kTexts = "uUzZvw";
// These types have letters of Shoal's own.
constexpr char kDuration = 'D';
constexpr char kPeriod = 'P';
constexpr char kUuid = 'X';
constexpr char kUnreadable = '?';

bool is_one_of(std::string_view types, char type) { return types.find(type) != std::string_view::npos; }

using arrow::load;

bool bit(const void* bits, std::size_t index) { return (load<std::uint8_t>(bits, index / 8) >> (index % 8) & 1U) != 0; }

/// Calls `use` with the integer at `index`, in its own type.
template <typename Use>
auto with_integer(char type, const void* buffer, std::size_t index, const Use& use) {
  switch (type) {
    case 'c':
      return use(load<std::int8_t>(buffer, index));
    case 'C':
      return use(load<std::uint8_t>(buffer, index));
    case 's':
      return use(load<std::int16_t>(buffer, index));
    case 'S':
      return use(load<std::uint16_t>(buffer, index));
    case 'i':
      return use(load<std::int32_t>(buffer, index));
    case 'I':
      return use(load<std::uint32_t>(buffer, index));
    case 'l':
      return use(load<std::int64_t>(buffer, index));
    default:
      return use(load<std::uint64_t>(buffer, index));
  }
}

template <typename Offset>
std::string_view text_at(const arrow::Array& array, std::size_t index) {
  const auto begin = load<Offset>(array.buffers[1], index);
  return {static_cast<const char*>(array.buffers[2]) + begin,
          static_cast<std::size_t>(load<Offset>(array.buffers[1], index + 1) - begin)};
}

/// A view is four 32-bit words: the length, and then either short text itself or a prefix, a buffer and an offset.
std::string_view view_at(const arrow::Array& array, std::size_t index) {
  constexpr std::size_t kLongestInline = 12;
  const char* view = static_cast<const char*>(array.buffers[1]) + 16 * index;
  const std::size_t length = load<std::uint32_t>(view, 0);
  if (length <= kLongestInline) return {view + 4, length};
  return {static_cast<const char*>(array.buffers[2 + load<std::uint32_t>(view, 2)]) + load<std::uint32_t>(view, 3),
          length};
}

template <typename T>
std::string_view write(T value, ArrowValues::Scratch& scratch) {
  return {scratch.digits.data(), std::to_chars(scratch.digits.begin(), scratch.digits.end(), value).ptr};
}

float from_half(std::uint16_t bits) {
  const int exponent = bits >> 10U & 31U;
  const auto fraction = static_cast<float>(bits & 1023U);
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15U != 0 ? -size : size;
}

/// Returns the number at `index` among those after the colon of a format such as "d:10,2".
int parameter(std::string_view format, int index, int otherwise) {
  std::size_t at = format.find(':');
  for (; index > 0 && at != std::string_view::npos; --index) at = format.find(',', at + 1);
  if (at != std::string_view::npos) std::from_chars(format.data() + at + 1, format.end(), otherwise);
  return otherwise;
}

const arrow::Schema& value_type(const arrow::Schema& type) {
  return type.dictionary != nullptr ? *type.dictionary : type;
}

/// Returns the letter that stands for the type of a column's values.
char letter_of(const arrow::Schema& type, int revision) {
  const arrow::Schema& values = value_type(type);
  const std::string_view format = values.format;
  if (format.starts_with("ti")) return kUnreadable;
  if (format.starts_with("tD")) return revision == kFirstRevision ? 'l' : kDuration;
  if (revision == kFirstRevision) return format[0];
  if (is_period(values)) return period_unit(values) ? kPeriod : kUnreadable;
  return is_uuid(values) ? kUuid : format[0];
}

}  // namespace

bool is_null_at(const arrow::Array& array, std::size_t position) {
  return array.null_count != 0 && array.buffers[0] != nullptr && !bit(array.buffers[0], position);
}

bool ArrowValues::is_supported(const arrow::Schema& type, int revision) {
  const char letter = letter_of(type, revision);
  return is_one_of(kIntegers, letter) || is_one_of(kTexts, letter) || is_one_of("nbefgdt", letter) ||
         letter == kDuration || letter == kPeriod || letter == kUuid;
}

bool ArrowValues::is_categorical(const arrow::Schema& type, int revision) {
  const char letter = letter_of(type, revision);
  return type.dictionary != nullptr || is_one_of(kTexts, letter) || letter == 't' || letter == kPeriod ||
         letter == kUuid || (letter == 'd' && parameter(type.format, 1, 0) == 0);
}

bool ArrowValues::is_duration(const arrow::Schema& type, int revision) {
  return letter_of(type, revision) == kDuration;
}

ArrowValues::ArrowValues(const arrow::Schema& type, const arrow::Array& array, int revision)
    : values_(type.dictionary != nullptr ? array.dictionary : &array),
      offset_(static_cast<std::size_t>(array.offset)),
      format_(value_type(type).format),
      type_(letter_of(type, revision)),
      revision_(revision) {
  if (type_ == kPeriod) period_ = period_unit(value_type(type)).value_or(period_);
  if (type_ == 'w' || type_ == kUuid) width_ = static_cast<std::size_t>(parameter(format_, 0, 0));
  if (type_ == 'd') width_ = static_cast<std::size_t>(parameter(format_, 2, 128) / 8);
  if (type_ == 'd') scale_ = parameter(format_, 1, 0);
  if (type.dictionary == nullptr) return;
  indices_ = &array;
  index_type_ = type.format[0];
}

std::optional<std::size_t> ArrowValues::locate(std::size_t index) const {
  std::size_t position = offset_ + index;
  if (type_ == 'n' || (indices_ != nullptr && is_null_at(*indices_, position))) return std::nullopt;
  if (indices_ != nullptr) {
    position = with_integer(index_type_, indices_->buffers[1], position,
                            [&](auto entry) { return static_cast<std::size_t>(values_->offset + entry); });
  }
  return is_null_at(*values_, position) ? std::nullopt : std::optional(position);
}

template <typename T>
std::string_view ArrowValues::float_text(T value, Scratch& scratch) const {
  if (std::isnan(value)) return {};
  if (value == std::floor(value) && std::abs(value) < 0x1p63) return write(static_cast<std::int64_t>(value), scratch);
  if (revision_ == kFirstRevision) return write(value, scratch);
  // Python writes 0.0001 as fmt does. The shortest text would be 1e-04.
  return {scratch.digits.data(), fmt::format_to(scratch.digits.data(), "{}", value)};
}

double ArrowValues::seconds(std::size_t position) const {
  const char unit = format_[2];
  // A long double holds every count exactly, so equal durations round alike in all units.
  const long double ticks = load<std::int64_t>(values_->buffers[1], position);
  return static_cast<double>(ticks / (unit == 'm' ? 1e3L : unit == 'u' ? 1e6L : unit == 'n' ? 1e9L : 1.0L));
}

double ArrowValues::decimal(std::size_t position) const {
  const std::size_t words = width_ / sizeof(std::uint32_t);
  long double value = load<std::int32_t>(values_->buffers[1], (position + 1) * words - 1);
  for (std::size_t word = words - 1; word-- > 0;)
    value = value * 0x1p32L + load<std::uint32_t>(values_->buffers[1], position * words + word);
  return static_cast<double>(value / std::pow(10.0L, scale_));
}

std::string_view ArrowValues::decimal_text(std::size_t position, Scratch& scratch) const {
  const double value = decimal(position);
  if (scale_ != 0 || width_ == sizeof(std::int32_t) || std::abs(value) > 1e38) return float_text(value, scratch);
  if (width_ == sizeof(std::int64_t)) return write(load<std::int64_t>(values_->buffers[1], position), scratch);
  return scratch.words = fmt::to_string(load<__int128_t>(values_->buffers[1], position * width_ / sizeof(__int128_t)));
}

std::string_view ArrowValues::time_text(std::size_t position, std::string& words) const {
  constexpr std::int64_t kMillisecondsInDay = 86'400'000;
  const char kind = format_[1];
  const char unit = format_[2];
  const bool is_short = unit == 'D' || (kind == 't' && (unit == 's' || unit == 'm'));
  const void* buffer = values_->buffers[1];
  const std::int64_t ticks = is_short ? load<std::int32_t>(buffer, position) : load<std::int64_t>(buffer, position);
  const int digits = unit == 'm' ? 3 : unit == 'u' ? 6 : unit == 'n' ? 9 : 0;
  words.clear();
  if (kind == 'd') write_date(is_short ? ticks : ticks / kMillisecondsInDay, words);
  if (kind == 't') write_clock(ticks, digits, words);
  if (kind == 's') write_moment(ticks, digits, words);
  if (kind == 's' && !format_.ends_with(':')) words += 'Z';
  return words;
}

std::optional<double> ArrowValues::number(std::size_t index) const {
  const std::optional<std::size_t> position = locate(index);
  if (!position) return std::nullopt;
  const void* buffer = values_->buffers[1];
  switch (type_) {
    case 'g':
      return load<double>(buffer, *position);
    case 'f':
      return load<float>(buffer, *position);
    case 'e':
      return from_half(load<std::uint16_t>(buffer, *position));
    case 'd':
      return decimal(*position);
    case kDuration:
      return seconds(*position);
    case 'b':
      return bit(buffer, *position) ? 1 : 0;
    default:
      if (!is_one_of(kIntegers, type_)) return std::nullopt;
      return with_integer(type_, buffer, *position, [](auto value) { return static_cast<double>(value); });
  }
}

std::string_view ArrowValues::text(std::size_t index, Scratch& scratch) const {
  const std::optional<std::size_t> position = locate(index);
  if (!position) return {};
  const void* buffer = values_->buffers[1];
  switch (type_) {
    case 'u':
    case 'z':
      return text_at<std::int32_t>(*values_, *position);
    case 'U':
    case 'Z':
      return text_at<std::int64_t>(*values_, *position);
    case 'v':
      return view_at(*values_, *position);
    case 'w':
      return {static_cast<const char*>(buffer) + *position * width_, width_};
    case kUuid:
      return scratch.words = uuid_text({static_cast<const char*>(buffer) + *position * width_, width_});
    case kPeriod:
      return scratch.words = period_text(load<std::int64_t>(buffer, *position), period_);
    case kDuration:
      return float_text(seconds(*position), scratch);
    case 'b':
      return bit(buffer, *position) ? "true" : "false";
    case 'e':
      return float_text(from_half(load<std::uint16_t>(buffer, *position)), scratch);
    case 'f':
      return float_text(load<float>(buffer, *position), scratch);
    case 'g':
      return float_text(load<double>(buffer, *position), scratch);
    case 'd':
      return decimal_text(*position, scratch);
    case 't':
      return time_text(*position, scratch.words);
    default:
      return with_integer(type_, buffer, *position, [&](auto value) { return write(value, scratch); });
  }
}

bool ArrowValues::is_rounded(std::size_t index) const {
  const bool is_double = type_ == 'g' || (type_ == 'd' && scale_ != 0);
  return (type_ == 'f' || is_double) && std::abs(number(index).value_or(0)) >= (is_double ? 0x1p53 : 0x1p24);
}

}  // namespace shoal

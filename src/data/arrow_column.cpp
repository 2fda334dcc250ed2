#include "data/arrow_column.h"

#include <charconv>
#include <cmath>
#include <cstring>

namespace shoal {
namespace {

// Types are the first letter of Arrow's format strings. "v" starts those of text and binary views.
constexpr std::string_view kIntegers = "cCsSiIlL";
constexpr std::string_view kTexts = "uUzZv";

bool is_one_of(std::string_view types, char type) { return types.find(type) != std::string_view::npos; }

/// Buffers need not be aligned.
template <typename T>
T load(const void* buffer, std::size_t index) {
  T value{};
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}

bool bit(const void* bits, std::size_t index) { return (load<std::uint8_t>(bits, index / 8) >> (index % 8) & 1U) != 0; }

bool is_null(const arrow::Array& array, std::size_t index) {
  return array.null_count != 0 && array.buffers[0] != nullptr && !bit(array.buffers[0], index);
}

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
std::string_view write(T value, ArrowColumn::Scratch& scratch) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return {};
    if (value == std::floor(value) && std::abs(value) < 0x1p63) return write(static_cast<std::int64_t>(value), scratch);
  }
  return {scratch.data(), std::to_chars(scratch.begin(), scratch.end(), value).ptr};
}

}  // namespace

bool ArrowColumn::is_supported(const arrow::Schema& type) {
  const char letter = (type.dictionary != nullptr ? *type.dictionary : type).format[0];
  return is_one_of(kIntegers, letter) || is_one_of(kTexts, letter) || is_one_of("nbfg", letter);
}

bool ArrowColumn::is_categorical(const arrow::Schema& type) {
  return type.dictionary != nullptr || is_one_of(kTexts, type.format[0]);
}

ArrowColumn::ArrowColumn(const arrow::Schema& type, const arrow::Array& array, std::int64_t offset)
    : values_(&array), type_(type.format[0]), offset_(static_cast<std::size_t>(offset + array.offset)) {
  if (type.dictionary == nullptr) return;
  indices_ = &array;
  index_type_ = type_;
  values_ = array.dictionary;
  type_ = type.dictionary->format[0];
}

std::optional<std::size_t> ArrowColumn::locate(std::size_t row) const {
  std::size_t index = offset_ + row;
  if (type_ == 'n' || (indices_ != nullptr && is_null(*indices_, index))) return std::nullopt;
  if (indices_ != nullptr) {
    index = with_integer(index_type_, indices_->buffers[1], index,
                         [&](auto entry) { return static_cast<std::size_t>(values_->offset + entry); });
  }
  return is_null(*values_, index) ? std::nullopt : std::optional(index);
}

std::optional<double> ArrowColumn::number(std::size_t row) const {
  const std::optional<std::size_t> index = locate(row);
  if (!index) return std::nullopt;
  const void* buffer = values_->buffers[1];
  if (type_ == 'g') return load<double>(buffer, *index);
  if (type_ == 'f') return load<float>(buffer, *index);
  if (type_ == 'b') return bit(buffer, *index) ? 1 : 0;
  if (is_one_of(kTexts, type_)) return std::nullopt;
  return with_integer(type_, buffer, *index, [](auto value) { return static_cast<double>(value); });
}

std::string_view ArrowColumn::text(std::size_t row, Scratch& scratch) const {
  const std::optional<std::size_t> index = locate(row);
  if (!index) return {};
  const void* buffer = values_->buffers[1];
  switch (type_) {
    case 'u':
    case 'z':
      return text_at<std::int32_t>(*values_, *index);
    case 'U':
    case 'Z':
      return text_at<std::int64_t>(*values_, *index);
    case 'v':
      return view_at(*values_, *index);
    case 'b':
      return bit(buffer, *index) ? "true" : "false";
    case 'f':
      return write(load<float>(buffer, *index), scratch);
    case 'g':
      return write(load<double>(buffer, *index), scratch);
    default:
      return with_integer(type_, buffer, *index, [&](auto value) { return write(value, scratch); });
  }
}

bool ArrowColumn::is_rounded(std::size_t row) const {
  return (type_ == 'f' || type_ == 'g') && std::abs(number(row).value_or(0)) >= (type_ == 'f' ? 0x1p24 : 0x1p53);
}

}  // namespace shoal

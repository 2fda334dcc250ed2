#pragma once

#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/range.h"
#include "shoal/error.h"

// These classes write and read the messages between the processes of a run, which all have the same version of Shoal.
// Each item is padded to eight bytes, so arrays are read in place.

namespace shoal {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T> && alignof(T) <= sizeof(std::uint64_t);

/// Reports a message between processes that is cut off, or that does not have the expected layout.
class MalformedMessage : public Error {
 public:
  explicit MalformedMessage(const std::string& fault) : Error("a message is malformed: " + fault + ".") {}
};

/// Serializes plain values, arrays and texts into a binary message, which a `Reader` takes apart in the same order.
class Writer {
 public:
  template <Plain T>
  Writer& put(const T& value) {
    append(&value, sizeof value);
    return *this;
  }

  template <std::ranges::contiguous_range Values>
  requires Plain<std::ranges::range_value_t<Values>> Writer& put_array(const Values& values) {
    put<std::uint64_t>(std::ranges::size(values));
    append(std::ranges::data(values), std::ranges::size(values) * sizeof(std::ranges::range_value_t<Values>));
    return *this;
  }

  Writer& put_texts(const std::vector<std::string>& texts) {
    put<std::uint64_t>(texts.size());
    for (const std::string& text : texts) put_array(text);
    return *this;
  }

  /// Adds the text of an error or a warning, with its references to options and ranks.
  Writer& put_message(const Message& message) {
    put<std::uint64_t>(message.parts().size());
    for (const Message::Part& part : message.parts())
      put_array(part.text).put(part.is_option).put(part.rank.value_or(-1));
    return *this;
  }

  /// Adds an array, which the caller must fill in before adding anything else.
  template <Plain T>
  std::span<T> make_array(std::size_t count) {
    put<std::uint64_t>(count);
    const std::size_t start = bytes_.size();
    bytes_.resize(start + round_up(count * sizeof(T), sizeof(std::uint64_t)));
    return {reinterpret_cast<T*>(bytes_.data() + start), count};
  }

  std::string_view bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }
  /// Starts a new message in the same memory.
  Writer& clear() {
    bytes_.clear();
    return *this;
  }

 private:
  void append(const void* data, std::size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
    bytes_.resize(round_up(bytes_.size(), sizeof(std::uint64_t)));
  }

  std::string bytes_;
};

/// Deserializes the items of a message that a `Writer` made. It borrows the message, which must start at a multiple of
/// eight bytes. Reading past the end throws `MalformedMessage`.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  template <Plain T>
  T get() {
    T value{};
    std::memcpy(static_cast<void*>(&value), advance(sizeof value), sizeof value);
    return value;
  }

  template <Plain T>
  std::span<const T> array() {
    const auto count = get<std::uint64_t>();
    if (count > rest_.size() / sizeof(T)) throw MalformedMessage("an array is cut off");
    return {reinterpret_cast<const T*>(advance(count * sizeof(T))), count};
  }

  /// Reads an array that must have `count` values.
  template <Plain T>
  std::span<const T> array(std::size_t count) {
    const std::span<const T> values = array<T>();
    if (values.size() != count) throw MalformedMessage("an array has the wrong size");
    return values;
  }

  template <Plain T>
  std::vector<T> vector() {
    const std::span<const T> values = array<T>();
    return {values.begin(), values.end()};
  }

  std::string_view text() {
    const std::span<const char> bytes = array<char>();
    return {bytes.data(), bytes.size()};
  }

  /// Reads the number of items that follow, and checks it before anyone allocates memory for them.
  std::size_t count() {
    const auto items = get<std::uint64_t>();
    if (items > rest_.size() / sizeof(std::uint64_t)) throw MalformedMessage("a list is cut off");
    return items;
  }

  bool flag() { return get<std::uint8_t>() != 0; }

  std::vector<std::string> texts() {
    std::vector<std::string> items(count());
    for (std::string& item : items) item = text();
    return items;
  }

  Message message() {
    Message whole;
    for (std::size_t left = count(); left > 0; --left) {
      Message::Part part{std::string(text()), flag(), {}};
      if (const int rank = get<int>(); rank >= 0) part.rank = rank;
      whole += Message(std::move(part));
    }
    return whole;
  }

  std::string_view rest() const { return rest_; }

 private:
  const char* advance(std::size_t size) {
    const std::size_t padded = round_up(size, sizeof(std::uint64_t));
    if (padded > rest_.size()) throw MalformedMessage("it is cut off");
    const char* start = rest_.data();
    rest_.remove_prefix(padded);
    return start;
  }

  std::string_view rest_;
};

}  // namespace shoal

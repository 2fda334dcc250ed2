#pragma once

#include <cstdint>
#include <cstring>

// These are the structures of Arrow's C data and stream interfaces. Their layout is fixed by Arrow's specification, so
// that no Arrow library has to be linked.

namespace shoal::arrow {

/// Arrow's `ArrowSchema`, which describes the type of a column or of a table.
struct Schema {
  const char* format;
  const char* name;
  const char* metadata;
  std::int64_t flags;
  std::int64_t n_children;
  Schema** children;
  Schema* dictionary;
  void (*release)(Schema*);
  void* private_data;
};

/// Arrow's `ArrowArray`, which points to the values of a column or of a record batch.
struct Array {
  std::int64_t length;
  std::int64_t null_count;
  std::int64_t offset;
  std::int64_t n_buffers;
  std::int64_t n_children;
  const void** buffers;
  Array** children;
  Array* dictionary;
  void (*release)(Array*);
  void* private_data;
};

/// Arrow's `ArrowArrayStream`, which gives a schema and then one record batch after another.
struct Stream {
  int (*get_schema)(Stream*, Schema* out);
  int (*get_next)(Stream*, Array* out);
  const char* (*get_last_error)(Stream*);
  void (*release)(Stream*);
  void* private_data;
};

/// Owns one of Arrow's C structures, and calls its `release` when it is destroyed.
template <typename T>
struct Owned : T {
  Owned() : T{} {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (this->release != nullptr) this->release(this);
  }
};

/// Reads element `index` of a buffer, which need not be aligned.
template <typename T>
T load(const void* buffer, std::size_t index) {
  T value{};
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace shoal::arrow

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/loaded_file.h"

namespace shoal {

using Shape = std::vector<std::size_t>;

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// A tensor to write. It borrows its values.
struct TensorView {
  TensorView(std::string tensor_name, Shape tensor_shape, std::span<const float> values);
  TensorView(std::string tensor_name, Shape tensor_shape, std::span<const std::uint64_t> values);

  /// One whose values are written later.
  TensorView(std::string tensor_name, Shape tensor_shape, std::string_view type, std::size_t value_bytes);

  std::string name;
  Shape shape;
  std::size_t size = 0;  ///< In bytes.
  std::string_view dtype;
  std::string_view bytes;
};

/// What a safetensors file starts with. The values follow it, in the order of `tensors`.
std::string safetensors_header(std::span<const TensorView> tensors);

/// Writes and syncs a safetensors file, and returns its checksum. Put wider types first, to keep all aligned.
std::uint64_t write_safetensors(File file, std::span<const TensorView> tensors);

/// A safetensors file to read. A fault in it is an `InputError` that names it.
class SafetensorsFile {
 public:
  /// Without a checksum, as for a file that was only just written, no value of a mapped file is read yet.
  SafetensorsFile(const fs::path& path, std::optional<std::uint64_t> checksum, LoadMode loading = LoadMode::kCopy);

  const LoadedFile& file() const { return file_; }

  /// The values of a tensor that must have this shape. They live as long as this object.
  std::span<const float> floats(const std::string& name, const Shape& shape) const;
  std::span<const std::uint64_t> integers(const std::string& name, const Shape& shape) const;
  std::span<const std::uint16_t> halves(const std::string& name, const Shape& shape) const;
  std::string_view text(const std::string& name, std::size_t bytes) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::string_view bytes;
  };

  template <typename T>
  std::span<const T> values(const std::string& name, std::string_view dtype, const Shape& shape) const;
  [[noreturn]] void damaged(std::string_view fault) const;

  fs::path path_;
  LoadedFile file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace shoal

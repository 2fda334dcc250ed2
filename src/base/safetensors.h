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

/// Describes one tensor to write to a safetensors file, and borrows its values.
struct TensorView {
  TensorView(std::string tensor_name, Shape tensor_shape, std::span<const float> values);
  TensorView(std::string tensor_name, Shape tensor_shape, std::span<const std::uint64_t> values);

  /// Describes a tensor whose values are written later.
  TensorView(std::string tensor_name, Shape tensor_shape, std::string_view type, std::size_t value_bytes);

  std::string name;
  Shape shape;
  std::size_t size = 0;  ///< The size is in bytes.
  std::string_view dtype;
  std::string_view bytes;
};

/// Returns the bytes that a safetensors file starts with. The values follow them, in the order of `tensors`.
std::string safetensors_header(std::span<const TensorView> tensors);

/// Writes and syncs a safetensors file, and returns its checksum. Put wider types first, to keep all aligned.
std::uint64_t write_safetensors(File file, std::span<const TensorView> tensors);

/// Opens a safetensors file, checks it, and gives its tensors by name. A fault in the file is an `InputError` that
/// names the file.
class SafetensorsFile {
 public:
  /// Without a checksum, as for a file that was only just written, no value of a mapped file is read yet.
  SafetensorsFile(const fs::path& path, std::optional<std::uint64_t> checksum, LoadMode loading = LoadMode::kCopy);

  const LoadedFile& file() const { return file_; }

  /// Each of these returns the values of a tensor that must have this shape. The values live as long as this object.
  std::span<const float> floats(const std::string& name, const Shape& shape) const;
  std::span<const std::uint64_t> integers(const std::string& name, const Shape& shape) const;
  std::span<const std::uint16_t> halves(const std::string& name, const Shape& shape) const;
  std::string_view bytes(const std::string& name, const Shape& shape) const;
  std::string_view text(const std::string& name, std::size_t size) const { return bytes(name, {size}); }

  [[noreturn]] void damaged(std::string_view fault) const;

 private:
  /// The type, shape and bytes of one tensor, as the file's header lists them.
  struct Entry {
    std::string dtype;
    Shape shape;
    std::string_view bytes;
  };

  template <typename T>
  std::span<const T> values(const std::string& name, std::string_view dtype, const Shape& shape) const;

  LoadedFile file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace shoal

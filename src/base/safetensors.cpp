#include "base/safetensors.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/atomic_files.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/range.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

TensorView::TensorView(std::string tensor_name, Shape tensor_shape, std::string_view type, std::size_t value_bytes)
    : name(std::move(tensor_name)),
      shape(std::move(tensor_shape)),
      size(std::accumulate(shape.begin(), shape.end(), value_bytes, std::multiplies())),
      dtype(type) {}

TensorView::TensorView(std::string tensor_name, Shape tensor_shape, std::span<const float> values)
    : TensorView(std::move(tensor_name), std::move(tensor_shape), "F32", sizeof(float)) {
  bytes = bytes_of(values);
}

TensorView::TensorView(std::string tensor_name, Shape tensor_shape, std::span<const std::uint64_t> values)
    : TensorView(std::move(tensor_name), std::move(tensor_shape), "U64", sizeof(std::uint64_t)) {
  bytes = bytes_of(values);
}

std::string safetensors_header(std::span<const TensorView> tensors) {
  nlohmann::json entries = nlohmann::json::object();
  std::size_t offset = 0;
  for (const TensorView& tensor : tensors) {
    entries[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.size}}};
    offset += tensor.size;
  }
  std::string header = entries.dump();
  header.resize(round_up(header.size(), sizeof(std::uint64_t)), ' ');
  const std::uint64_t length = header.size();
  return header.insert(0, bytes_of(std::span(&length, 1)));
}

std::uint64_t write_safetensors(File file, std::span<const TensorView> tensors) {
  const std::string header = safetensors_header(tensors);
  std::vector<std::string_view> pieces = {header};
  for (const TensorView& tensor : tensors) pieces.push_back(tensor.bytes);
  return write_and_sync(std::move(file), pieces);
}

SafetensorsFile::SafetensorsFile(const fs::path& path, std::optional<std::uint64_t> checksum, LoadMode loading)
    : file_(path, loading, checksum) {
  std::string_view rest = file_.bytes();
  std::uint64_t length = 0;
  if (rest.size() < sizeof length) damaged("it is cut off");
  if (checksum && loading != LoadMode::kMapUnchecked && hash_bytes(rest) != *checksum)
    damaged("its checksum is not the one that was saved");
  std::memcpy(&length, rest.data(), sizeof length);
  rest.remove_prefix(sizeof length);
  if (length > rest.size()) damaged("its header is cut off");
  const std::string_view data = rest.substr(length);
  try {
    const auto header = parse_json<nlohmann::json>(rest.substr(0, length), {"shape", "data_offsets"});
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
      if (begin > end || end > data.size()) damaged(fmt::format("{} lies outside it", in_quotes(name)));
      entries_[name] = {entry.at("dtype"), entry.at("shape"), data.substr(begin, end - begin)};
    }
  } catch (const nlohmann::json::exception&) {
    damaged("its header is malformed");
  }
}

template <typename T>
std::span<const T> SafetensorsFile::values(const std::string& name, std::string_view dtype, const Shape& shape) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) damaged(fmt::format("it lacks the tensor {}", in_quotes(name)));
  const Entry& entry = found->second;
  std::size_t bytes = sizeof(T);
  bool overflow = false;
  for (const std::size_t extent : shape) overflow |= __builtin_mul_overflow(bytes, extent, &bytes);
  if (entry.dtype != dtype || entry.shape != shape || overflow || entry.bytes.size() != bytes ||
      reinterpret_cast<std::uintptr_t>(entry.bytes.data()) % alignof(T) != 0) {
    damaged(
        fmt::format("{} is not an aligned {} tensor of shape [{}]", in_quotes(name), dtype, fmt::join(shape, ", ")));
  }
  return {reinterpret_cast<const T*>(entry.bytes.data()), bytes / sizeof(T)};
}

std::span<const float> SafetensorsFile::floats(const std::string& name, const Shape& shape) const {
  return values<float>(name, "F32", shape);
}

std::span<const std::uint64_t> SafetensorsFile::integers(const std::string& name, const Shape& shape) const {
  return values<std::uint64_t>(name, "U64", shape);
}

std::span<const std::uint16_t> SafetensorsFile::halves(const std::string& name, const Shape& shape) const {
  return values<std::uint16_t>(name, "F16", shape);
}

std::string_view SafetensorsFile::bytes(const std::string& name, const Shape& shape) const {
  return bytes_of(values<char>(name, "U8", shape));
}

void SafetensorsFile::damaged(std::string_view fault) const {
  throw InputError(fmt::format("{}: the file is damaged: {}.", shown(file_.path()), fault));
}

}  // namespace shoal

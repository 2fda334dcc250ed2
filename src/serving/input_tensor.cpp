#include "serving/input_tensor.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "base/checks.h"
#include "base/json.h"
#include "data/lists.h"
#include "kernels/elementwise.h"

namespace shoal {
namespace {

/// Adding 0 takes the sign off -0.
template <typename T>
std::string cell_of_number(T value) {
  return std::isnan(value) ? "" : fmt::to_string(value + 0);
}

std::string_view take_bytes(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) throw InputError("its bytes are cut off.");
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

template <typename T>
T take_value(std::string_view& bytes) {
  T value;
  std::memcpy(&value, take_bytes(bytes, sizeof value).data(), sizeof value);
  return value;
}

template <typename T>
std::string take_number(std::string_view& bytes) {
  return cell_of_number(take_value<T>(bytes));
}

std::string take_bool(std::string_view& bytes) { return take_value<std::uint8_t>(bytes) != 0 ? "true" : "false"; }

std::string take_half(std::string_view& bytes) {
  const auto half = take_value<std::uint16_t>(bytes);
  float value = 0;
  kernels::from_fp16(&half, {&value, 1});
  return cell_of_number(value);
}

std::string take_text(std::string_view& bytes) {
  return std::string(take_bytes(bytes, take_value<std::uint32_t>(bytes)));
}

/// One of the protocol's types, and the function that takes a value of it from the start of some bytes.
struct Datatype {
  std::string_view name;
  std::string (*take)(std::string_view& bytes);
};

constexpr auto kDatatypes = std::to_array<Datatype>({
    {"BYTES", take_text},
    {"BOOL", take_bool},
    {"FP16", take_half},
    {"FP32", take_number<float>},
    {"FP64", take_number<double>},
    {"INT8", take_number<std::int8_t>},
    {"INT16", take_number<std::int16_t>},
    {"INT32", take_number<std::int32_t>},
    {"INT64", take_number<std::int64_t>},
    {"UINT8", take_number<std::uint8_t>},
    {"UINT16", take_number<std::uint16_t>},
    {"UINT32", take_number<std::uint32_t>},
    {"UINT64", take_number<std::uint64_t>},
});

using UseValue = std::function<void(std::string)>;

// NOLINTNEXTLINE(misc-no-recursion): the parser has limited the depth
void for_each_in_json(const Json& data, bool is_fp32, const UseValue& use) {
  if (data.is_object()) throw InputError("its data has an object.");
  if (data.is_array()) {
    for (const Json& item : data) for_each_in_json(item, is_fp32, use);
  } else if (data.is_number_float()) {
    const auto value = data.get<double>();
    const bool fits = is_fp32 && std::abs(value) <= std::numeric_limits<float>::max();
    use(fits ? cell_of_number(static_cast<float>(value)) : cell_of_number(value));
  } else {
    use(data.is_null() ? "" : unquoted(data));
  }
}

std::size_t count_in(const Json& value, std::string_view what) {
  if (!value.is_number_unsigned()) throw InputError(fmt::format("its {} must have whole numbers, 0 or more.", what));
  return value.get<std::size_t>();
}

void for_each_value(const Json& entry, std::string_view& bytes, const UseValue& use) {
  const auto name = entry.at("datatype").get<std::string>();
  const auto* type = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (type == kDatatypes.end()) throw InputError(fmt::format("there is no datatype {}.", in_quotes(name)));
  if (entry.contains("data")) return for_each_in_json(entry["data"], name == "FP32", use);
  const Json::json_pointer size("/parameters/binary_data_size");
  if (!entry.contains(size)) throw InputError("it has no data.");
  for (std::string_view own = take_bytes(bytes, count_in(entry[size], "binary_data_size")); !own.empty();)
    use(type->take(own));
}

void fill_cells(const Json& entry, std::string_view& bytes, const ScoringCall& call, InputTensor& tensor) {
  const Json& shape = entry.at("shape");
  if (!shape.is_array() || shape.empty() || shape.size() > 2)
    throw InputError("its shape must be [rows] or [rows, values].");
  const std::size_t rows = count_in(shape[0], "shape");
  const std::size_t width = shape.size() == 2 ? count_in(shape[1], "shape") : 1;
  call.check_rows(rows);
  tensor.has_lists = width > 1;
  std::size_t count = 0;
  for_each_value(entry, bytes, [&](std::string value) {
    if (width == 0 || count / width == rows)
      throw InputError(fmt::format("it has more values than the shape {}.", shape.dump()));
    if (count++ % width == 0) tensor.cells.emplace_back(tensor.has_lists ? "[" : "");
    std::string& cell = tensor.cells.back();
    tensor.has_lists ? add_to_list(cell, value, true) : cell.swap(value);
    if (tensor.has_lists && count % width == 0) cell += ']';
  });
  if (width == 0 || count / width != rows)
    throw InputError(fmt::format("it has {}, but the shape {}.", counted(count, "value"), shape.dump()));
}

}  // namespace

InputTensor InputTensor::read(const Json& entry, std::string_view& bytes, const ScoringCall& call) {
  InputTensor tensor{.name = entry.at("name")};
  try {
    fill_cells(entry, bytes, call, tensor);
  } catch (const InputError& error) {
    throw InputError(format_message("input {}: {}", in_quotes(tensor.name), error.message()));
  }
  return tensor;
}

}  // namespace shoal

#pragma once

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "device/warp.h"

namespace shoal::device {

template <typename To, typename From>
SHOAL_HOST_DEVICE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// A bfloat16 number, which converts to and from a float.
struct Bf16 {
  Bf16() = default;
  SHOAL_HOST_DEVICE explicit Bf16(float value) {
    const auto whole = same_bits<std::uint32_t>(value);
    bits = static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0U : (whole + 0x7FFFU + (whole >> 16U & 1U)) >> 16U);
  }
  SHOAL_HOST_DEVICE explicit operator float() const { return same_bits<float>(std::uint32_t{bits} << 16U); }

  std::uint16_t bits;
};

/// Neighbouring values of a line, which one instruction loads or stores.
template <Index kSize, typename T = float>
struct alignas(kSize * sizeof(T)) Values {
  std::array<T, kSize> at;
};

/// A lane works on so many values at once wherever the tensors are aligned for it.
constexpr Index kVectorSize = 4;

/// A range of lines, or of ids.
struct Span {
  Index first = 0;
  Index size = 0;
};

/// A view of a row-major matrix in a device's memory, of floats or of bfloat16. A stride of 0 repeats one line.
struct Tensor {
  static Tensor of(const float* values, std::size_t columns, std::size_t stride) {
    return {const_cast<float*>(values), nullptr, static_cast<Index>(columns), static_cast<Index>(stride)};
  }

  std::size_t value_bytes() const { return is_bf16 ? sizeof(Bf16) : sizeof(float); }
  Tensor slice(std::size_t first, std::size_t count) const {
    return {static_cast<char*>(data) + first * value_bytes(), starts, static_cast<Index>(count), stride, is_bf16};
  }
  /// Returns a tensor that has this one's line number `line` in all its lines.
  Tensor repeated(std::size_t line = 0) const {
    return {slice(line * stride, columns).data, nullptr, columns, 0, is_bf16};
  }
  /// Returns whether each line starts and ends at a multiple of `size` values.
  bool is_aligned(std::size_t size = kVectorSize) const {
    return reinterpret_cast<std::uintptr_t>(data) % (size * value_bytes()) == 0 && stride % size == 0 &&
           columns % size == 0;
  }

  /// Returns the lines that belong to a row of the batch.
  SHOAL_HOST_DEVICE Span lines(Index row) const {
    return starts != nullptr ? Span{starts[row], starts[row + 1] - starts[row]} : Span{row, 1};
  }

  /// Returns `use(values)`, with a pointer of the tensor's own type. A loop within `use` need not ask for the type.
  template <typename Use>
  SHOAL_HOST_DEVICE auto with_values(const Use& use) const {
    return is_bf16 ? use(static_cast<Bf16*>(data)) : use(static_cast<float*>(data));
  }

  template <Index kSize>
  SHOAL_HOST_DEVICE Values<kSize> load(Index line, Index column) const {
    return with_values([&](auto* all) { return load_from<kSize>(all + std::size_t{line} * stride + column); });
  }
  SHOAL_HOST_DEVICE float operator()(Index line, Index column) const { return load<1>(line, column).at[0]; }

  /// Stores the values or, with `adds`, adds them to those that are there.
  template <Index kSize>
  SHOAL_HOST_DEVICE void put(Index line, Index column, Values<kSize> values, bool adds = false) const {
    with_values([&](auto* all) {
      using T = std::remove_pointer_t<decltype(all)>;
      T* place = all + std::size_t{line} * stride + column;
      const Values<kSize> before = adds ? load_from<kSize>(place) : Values<kSize>{};
      Values<kSize, T> stored;
      for (Index i = 0; i < kSize; ++i) stored.at[i] = static_cast<T>(before.at[i] + values.at[i]);
      *reinterpret_cast<Values<kSize, T>*>(place) = stored;
    });
  }
  SHOAL_HOST_DEVICE void put(Index line, Index column, float value, bool adds = false) const {
    put(line, column, Values<1>{{value}}, adds);
  }

  /// Loads the values that are broadcast to a place of a result: from the row's line unless this is a list tensor too,
  /// and from the only column if there is just one. A tensor without data gives ones.
  template <Index kSize>
  SHOAL_HOST_DEVICE Values<kSize> broadcast(Index row, Index line, Index column) const {
    const Index own_line = starts != nullptr ? line : row;
    if (data != nullptr && columns != 1) return load<kSize>(own_line, column);
    const float value = data != nullptr ? (*this)(own_line, 0) : 1;
    Values<kSize> values;
    for (Index i = 0; i < kSize; ++i) values.at[i] = value;
    return values;
  }

  template <Index kSize, typename T>
  SHOAL_HOST_DEVICE static Values<kSize> load_from(const T* place) {
    const Values<kSize, T> stored = *reinterpret_cast<const Values<kSize, T>*>(place);
    Values<kSize> values;
    for (Index i = 0; i < kSize; ++i) values.at[i] = static_cast<float>(stored.at[i]);
    return values;
  }

  void* data = nullptr;
  const Index* starts = nullptr;  ///< In a list tensor, row r has the lines from `starts[r]` up to `starts[r + 1]`.
  Index columns = 0;
  Index stride = 0;
  bool is_bf16 = false;
};

/// Calls `body(line, column)` for every `step`-th column of the lines that a row has in `shape`.
template <typename Body>
SHOAL_HOST_DEVICE void for_each_place(const Tensor& shape, Index step, Index row, Warp warp, const Body& body) {
  const Span lines = shape.lines(row);
  const Index in_line = shape.columns / step;
  warp.for_each(lines.size * in_line, [&](Index i) {
    const Index line = lines.size == 1 ? 0 : i / in_line;
    body(lines.first + line, (i - line * in_line) * step);
  });
}

/// Covers a row of `shape` with calls of `kernel.apply<size>(row, line, column)`, which take vectors if the kernel
/// `is_aligned` and single values otherwise.
template <typename Kernel>
SHOAL_HOST_DEVICE void for_each_vector(const Kernel& kernel, const Tensor& shape, Index row, Warp warp) {
  if (kernel.is_aligned) {
    for_each_place(shape, kVectorSize, row, warp,
                   [&](Index line, Index column) { kernel.template apply<kVectorSize>(row, line, column); });
  } else {
    for_each_place(shape, 1, row, warp, [&](Index line, Index column) { kernel.template apply<1>(row, line, column); });
  }
}

}  // namespace shoal::device

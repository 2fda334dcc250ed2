#pragma once

#include <cstddef>
#include <string_view>

namespace shoal::kernels {

/// What a CPU says of itself: its maker, its family, and those instructions that Shoal may use on it.
struct CpuIdentity {
  enum class Vendor { kOther, kAmd, kIntel };

  Vendor vendor = Vendor::kOther;
  unsigned family = 0;
  bool has_avx2 = false;
  bool has_avx512 = false;
  bool has_int8 = false;   ///< This is AVX-512 VNNI.
  bool has_bf16 = false;   ///< This is AVX-512 bf16.
  bool has_vbmi2 = false;  ///< The sparse product in bf16 needs this part of AVX-512.
  bool has_amx = false;
};

/// The choices among kernels that suit one family of CPUs. `bench/thresholds.cpp` measures them. They never depend on
/// the clock in a run, so that the run repeats bit for bit. The defaults leave all fp32 products to the dense kernel.
struct CpuFamily {
  std::string_view name = "unknown";
  /// A product skips the zeros of its left operand if less than this share of it is other than zero.
  double most_fp32_density = 0;
  double most_bf16_density = 0;
  /// A product in fp32 multiplies each distinct id once if that leaves less than this share of the work.
  double most_dedup_work = 0;
  /// A panel of a sparse product takes at most so many bytes, which is most of the first cache.
  std::size_t panel_bytes = 28 << 10;
  bool is_bf16_faster = false;
};

/// A CPU's identity, with the choices that follow from it.
struct Cpu {
  explicit Cpu(const CpuIdentity& own);

  CpuIdentity identity;
  CpuFamily family;
};

/// Returns the CPU that runs this process. It lacks the instructions that oneDNN has been told not to use.
const Cpu& this_cpu();

}  // namespace shoal::kernels
